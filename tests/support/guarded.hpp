#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <span>

namespace test {

enum class Against { start, end };

// A copy of `values` that touches a page without access. Sanitizers cannot see emitted code, but
// the processor can.
template <class T>
class Guarded {
 public:
  Guarded(std::span<const T> values, Against side, bool writable)
      : size_((values.size_bytes() / kPage + 3) * kPage),
        pages_(static_cast<std::byte*>(
            mmap(nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    std::byte* start =
        pages_ + (side == Against::start ? kPage : size_ - kPage - values.size_bytes());
    values_ = {reinterpret_cast<T*>(start), values.size()};
    mprotect(pages_ + kPage, size_ - 2 * kPage, PROT_READ | PROT_WRITE);
    std::ranges::copy(values, values_.begin());
    if (!writable) mprotect(pages_ + kPage, size_ - 2 * kPage, PROT_READ);
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(pages_, size_); }

  std::span<T> values() const { return values_; }

 private:
  static constexpr std::size_t kPage = 4096;

  std::size_t size_;
  std::byte* pages_;
  std::span<T> values_;
};

}  // namespace test
