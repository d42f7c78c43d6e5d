#pragma once

#include <memory>
#include <new>
#include <span>
#include <type_traits>

#include "runtime/system/pages.hpp"
#include "support/system.hpp"

namespace test {

// A huge array of zeros, of which only the written pages take memory. Read-only if T is const.
template <class T>
class ZeroPages {
 public:
  explicit ZeroPages(std::size_t count)
      : count_(count), pages_(qj::map_pages(count * sizeof(T), qj::PageUse::sparse)) {
    if (!pages_ || !qj::claim_pages({pages_.get(), count * sizeof(T)})) throw std::bad_alloc();
    if (std::is_const_v<T>) protect({pages_.get(), count * sizeof(T)}, Access::read);
  }

  std::span<T> values() const { return {reinterpret_cast<T*>(pages_.get()), count_}; }

 private:
  std::size_t count_;
  std::shared_ptr<std::byte> pages_;
};

}  // namespace test
