#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

namespace qj {

// Buffers that calls borrow and give back, so that warm calls neither allocate nor lock.
class ScratchPool {
  struct alignas(64) Slot {
    std::atomic<bool> taken = false;
    std::shared_ptr<std::uint8_t> memory;
    std::uint64_t size = 0;
  };

 public:
  // A thread's last buffer is still in its cache. Always taking the first keeps large ones few.
  enum class Choice { same_as_before, first_free };
  explicit ScratchPool(Choice choice) : choice_(choice) {}

  class Lease {
   public:
    Lease(ScratchPool& pool, std::uint64_t size);
    std::uint8_t* data() const { return memory_; }

   private:
    struct GiveBack {
      void operator()(Slot* slot) const { slot->taken.store(false, std::memory_order_release); }
    };

    std::unique_ptr<Slot, GiveBack> slot_;
    std::shared_ptr<std::uint8_t> overflow_;  // if every slot was taken, or it is too large to keep
    std::uint8_t* memory_;
  };

 private:
  Choice choice_;
  std::array<Slot, 256> slots_;
};

}  // namespace qj
