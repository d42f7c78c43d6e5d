#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>

#include "runtime/system/pages.hpp"
#include "support/system.hpp"

namespace test {

enum class Against { start, end };

// A copy of `values` that touches a page without access. Sanitizers cannot see emitted code, but
// the processor can.
template <class T>
class Guarded {
 public:
  Guarded(std::span<const T> values, Against side, bool writable)
      : size_((values.size_bytes() / kPage + 3) * kPage), pages_(qj::map_pages(size_)) {
    std::byte* start =
        pages_.get() + (side == Against::start ? kPage : size_ - kPage - values.size_bytes());
    values_ = {reinterpret_cast<T*>(start), values.size()};
    std::ranges::copy(values, values_.begin());
    protect({pages_.get(), size_}, Access::none);
    protect({pages_.get() + kPage, size_ - 2 * kPage}, writable ? Access::write : Access::read);
  }

  std::span<T> values() const { return values_; }

 private:
  static constexpr std::size_t kPage = 4096;

  std::size_t size_;
  std::shared_ptr<std::byte> pages_;
  std::span<T> values_;
};

}  // namespace test
