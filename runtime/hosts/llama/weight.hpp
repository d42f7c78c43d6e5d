// A tensor that the plug-in keeps as panels.
//
// The place where ggml expects its bytes stays untouched, and so costs no memory, unless something
// other than a product needs them. They are then restored from the panels.
#pragma once

#include <atomic>
#include <mutex>
#include <quantjit/quantjit.hpp>

#include "ggml_abi.hpp"

namespace quantjit::llama {

Shape shape_of(const Tensor& tensor);

class Weight {
 public:
  // `panels` points at zeroed memory. Prepacking uses up to `threads` threads.
  Weight(const Format& format, const Tensor& tensor, std::byte* panels, std::uint64_t threads);

  const AnyWeights& matrix(std::int64_t index) const { return matrices_[index]; }

  void store_whole(const std::byte* bytes);
  // Makes the tensor's own bytes valid. Returns whether they were not.
  bool restore();
  // The same, for a caller who will change some: products read them in place from then on.
  void abandon_panels();

 private:
  void serve(const AnyWeights& weights);

  AnyWeights plain_;
  AnyWeights packed_;
  std::uint64_t threads_;
  std::vector<AnyWeights> matrices_;
  std::mutex restoring_;
  std::atomic<bool> restored_ = false;
};

// For a tensor in the plug-in's buffers; null if it is kept as it is.
inline Weight* weight_of(const Tensor& tensor) {
  return static_cast<Weight*>(tensor.stored().extra);
}

}  // namespace quantjit::llama
