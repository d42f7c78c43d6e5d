// Turns one piece of ggml's graph into one of the library's.
#pragma once

#include <deque>
#include <map>
#include <quantjit/graph.hpp>

#include "graph/flow.hpp"
#include "plugin.hpp"

namespace quantjit::llama {

// A node is left to ggml by throwing, as the library does too.
inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

// What a graph's steps read, beside ggml's tensors.
using Constants = std::deque<std::vector<std::byte>>;

class Builder {
 public:
  Builder(Plugin& plugin, const Flow& flow, Constants& constants)
      : plugin(plugin), flow(flow), graph(plugin.context), constants_(constants) {}

  // Where the library finds the tensor, which may be in a temporary.
  template <class T = std::byte>
  T* address(const Tensor& tensor) {
    return reinterpret_cast<T*>(start_of(tensor));
  }
  qj_tensor operator[](const Tensor* tensor);
  qj_tensor temporary(const std::array<std::int64_t, 4>& counts, qj_element type = QJ_ELEMENT_F32);

  template <class T>
  std::span<const T> constant(const std::vector<T>& values) {
    const std::span bytes = std::as_bytes(std::span(values));
    return {reinterpret_cast<const T*>(constants_.emplace_back(bytes.begin(), bytes.end()).data()),
            values.size()};
  }

  // Returns y.
  qj_tensor add(const qj_step& step) {
    graph.add(step);
    return step.y;
  }

  Plugin& plugin;
  const Flow& flow;
  Graph graph;
  // The cosines and sines of RoPE, by all that they depend on.
  std::map<std::vector<std::intptr_t>, std::pair<qj_tensor, qj_tensor>> angles;

 private:
  std::byte* start_of(const Tensor& tensor);

  Constants& constants_;
  std::unordered_map<const Tensor*, std::byte*> temporaries_;
};

// A part of a tensor: `count` entries along an axis, from `first` on.
qj_tensor part_of(qj_tensor tensor, int axis, std::int64_t first, std::int64_t count);
// The tensor's axes in another order. -1 stands for a new one, with a count of 1.
qj_tensor with_axes(const qj_tensor& tensor, const std::array<int, 4>& axes);
// The same bytes in another shape, without padding.
qj_tensor reshaped(const qj_tensor& tensor, const std::array<std::int64_t, 4>& counts);

}  // namespace quantjit::llama
