// The C++ form of graph.h and recurrent.h, which document it.
#pragma once

#include <quantjit/recurrent.h>

#include <algorithm>
#include <quantjit/attention.hpp>

namespace quantjit {

// Without padding. The fastest axis comes first.
template <class T>
qj_tensor tensor(const T* data, std::initializer_list<std::uint64_t> counts) {
  qj_tensor result = {data, counts.size(), {}, QJ_ELEMENT_F32, {}};
  if constexpr (std::is_same_v<T, Float16>) {
    result.type = QJ_ELEMENT_F16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    result.type = QJ_ELEMENT_BF16;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    result.type = QJ_ELEMENT_I32;
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    result.type = QJ_ELEMENT_I64;
  } else if constexpr (std::is_same_v<T, std::byte>) {
    result.type = QJ_ELEMENT_BYTE;
  } else {
    static_assert(std::is_same_v<T, float>, "a tensor cannot hold this type");
  }
  std::copy_n(counts.begin(), std::min<std::size_t>(counts.size(), 4), result.counts);
  return result;
}

class Graph {
 public:
  explicit Graph(Context context)
      : context_(std::move(context)),
        handle_(detail::make(qj_graph_destroy, qj_graph_create, context_.handle())) {}

  template <class T = float>
  std::span<T> temporary(std::uint64_t count) {
    void* address = nullptr;
    detail::check(qj_graph_temporary(handle(), count * sizeof(T), &address));
    return {static_cast<T*>(address), count};
  }

  // These set `struct_size` themselves.
  void add(const qj_step& step) { add(qj_graph_add, step); }
  void add(const qj_delta_rule& call) { add(qj_graph_add_delta_rule, call); }
  void add(const qj_scan& call) { add(qj_graph_add_scan, call); }
  void add(const qj_convolution& call) { add(qj_graph_add_convolution, call); }
  void add(const Matmul& call) { add(qj_graph_add_matmul, *call.get()); }
  void add(const Attention& call) { add(qj_graph_add_attention, *call.get()); }

  qj_graph_info finish() { return detail::query<qj_graph_info>(qj_graph_finish, handle()); }
  void run() const { detail::check(qj_graph_run(handle())); }
  void compute(std::span<std::byte> workspace, std::uint64_t stage, std::uint64_t ith,
               std::uint64_t nth) const {
    detail::check(qj_graph_compute(handle(), workspace.data(), workspace.size(), stage, ith, nth));
  }
  const char* stage_name(std::uint64_t stage) const { return qj_graph_stage_name(handle(), stage); }
  qj_graph* handle() const { return handle_.get(); }

 private:
  template <class Call>
  void add(qj_status (*function)(qj_graph*, const Call*), Call call) {
    call.struct_size = sizeof call;
    detail::check(function(handle(), &call));
  }

  Context context_;
  std::shared_ptr<qj_graph> handle_;
};

}  // namespace quantjit
