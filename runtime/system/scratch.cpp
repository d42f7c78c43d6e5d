#include "runtime/system/scratch.hpp"

#include "runtime/system/buffer.hpp"

namespace qj {

ScratchPool::Lease::Lease(ScratchPool& pool, std::uint64_t size) {
  // A thread returns to the slot that it had last, which is still in its cache.
  thread_local std::size_t preferred = 0;
  const auto take = [&](std::size_t index) {
    Slot& slot = pool.slots_[index];
    if (slot.taken.load(std::memory_order_relaxed) ||
        slot.taken.exchange(true, std::memory_order_acquire)) {
      return false;
    }
    slot_.reset(&slot);
    preferred = index;
    return true;
  };
  bool found = take(preferred);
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
