// A tensor that the plug-in keeps as panels.
//
// The place where ggml expects its bytes stays untouched, and so costs no memory, unless something
// other than a product needs them. They are then restored from the panels.
#pragma once

#include <atomic>
#include <mutex>
#include <quantjit/quantjit.hpp>

#include "abi/type_table.hpp"
#include "runtime/system/cpus.hpp"

namespace quantjit::llama {

inline constexpr std::uint64_t kPanelRows = 16;

// It grows whenever a tensor may be served from other bytes than before, which outdates all plans.
inline std::atomic<std::uint64_t> weight_changes = 0;

Shape shape_of(const Tensor& tensor);
AnyWeights view_of(const Format& format, Order order, const Shape& shape, const std::byte* bytes);

// Who prepacks: up to `threads` threads, dealt to the `nodes`, if there are any.
struct Packers {
  std::uint64_t threads;
  std::span<const qj::CpuList> nodes;
};

class Weight {
 public:
  // `panels` points at zeroed memory.
  Weight(const Format& format, const Tensor& tensor, std::byte* panels, Packers packers);
  Weight(const Weight&) = delete;
  Weight& operator=(const Weight&) = delete;
  ~Weight() { ++weight_changes; }

  // Throws if a change to it was lost.
  const AnyWeights& served() const;

  void store_whole(const std::byte* bytes);
  // Makes the tensor's own bytes valid.
  void restore();
  bool is_restored() const { return restored_; }
  // Restores them for a caller who will change some: products read them in place from then on.
  void abandon_panels();
  // For a caller who will write all of the tensor's own bytes, if it is then restored.
  void forget_panels();

 private:
  void serve(const AnyWeights* weights) {
    if (served_.exchange(weights) != weights) ++weight_changes;
  }

  AnyWeights plain_;
  AnyWeights packed_;
  Packers packers_;
  std::atomic<const AnyWeights*> served_ = &packed_;  // null once a change was lost
  std::mutex restoring_;
  std::atomic<bool> restored_ = false;
};

// For a tensor in the plug-in's buffers. Null if it is kept as it is, as a placeholder's bytes are.
inline Weight* weight_of(const Tensor& tensor) {
  return is_foreign(&tensor) ? nullptr : static_cast<Weight*>(tensor.stored().extra);
}

}  // namespace quantjit::llama
