#include "runtime/system/scratch.hpp"

#include "runtime/system/buffer.hpp"

namespace qj {
namespace {

constexpr std::uint64_t kLargestKept = 128 << 20;

}  // namespace

ScratchPool::Lease::Lease(ScratchPool& pool, std::uint64_t size) {
  thread_local std::size_t last_index = 0;
  const bool remembers = pool.choice_ == Choice::same_as_before;
  const auto take = [&](std::size_t index) {
    Slot& slot = pool.slots_[index];
    if (size > kLargestKept || slot.taken.load(std::memory_order_relaxed) ||
        slot.taken.exchange(true, std::memory_order_acquire)) {
      return false;
    }
    slot_.reset(&slot);
    if (remembers) last_index = index;
    return true;
  };
  bool found = remembers && take(last_index);
  for (std::size_t index = 0; !found && index < pool.slots_.size(); ++index) found = take(index);
  if (!found) {
    overflow_ = allocate_buffer(size);
  } else if (slot_->size < size) {
    slot_->memory = allocate_buffer(size);
    slot_->size = size;
  }
  memory_ = found ? slot_->memory.get() : overflow_.get();
}

}  // namespace qj
