// An operation on a peer, with its graphs, plan, work buffer and threads all made beforehand.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "speed/peers/ggml_library.hpp"
#include "speed/timing/contender.hpp"

namespace jitbench {

class GgmlContender : public Contender {
 public:
  static constexpr std::size_t kGraphSize = 16;  // nodes and leaves

  // Its ggml context has `size` bytes, which hold the tensors' data too if `with_data`.
  GgmlContender(const GgmlLibrary& ggml, std::size_t size, bool with_data);

  // Calls a function whose first argument is the context.
  void* make(const char* function, auto... args) const {
    return ggml_.call<void*>(function, context_, args...);
  }
  void* matrix(int type, std::int64_t rows, std::int64_t columns) const {
    return make("ggml_new_tensor_2d", type, columns, rows);
  }
  // Returns `object`, which is freed with this.
  void* own(void* object, const char* free_function);
  // One for each copy of the operands. They differ only in their addresses.
  void add_graph(void* result, std::size_t outputs);
  void finish(const Method& method, int threads);

  std::span<const float> output() const override { return y_; }

 private:
  // The members that every ggml_cplan starts with, and room for the others.
  struct Plan {
    std::size_t work_size;
    void* work_data;
    int threads;
    std::array<std::byte, 1024> others;
  };

  void multiply(std::size_t copy) override;

  const GgmlLibrary& ggml_;
  int (*compute_)(void* graph, Plan* plan);
  HugePages memory_;
  HugePages work_{nullptr, nullptr};
  std::vector<std::shared_ptr<void>> owned_;
  void* context_;
  std::vector<void*> graphs_;
  Plan plan_{};
  std::span<const float> y_;
};

}  // namespace jitbench
