#pragma once

#include <sys/mman.h>

#include <new>
#include <span>
#include <type_traits>

namespace test {

// A huge array of zeros, of which only the written pages take memory. Read-only if T is const.
template <class T>
class ZeroPages {
 public:
  explicit ZeroPages(std::size_t count)
      : count_(count),
        pages_(mmap(nullptr, count * sizeof(T),
                    std::is_const_v<T> ? PROT_READ : PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
    if (pages_ == MAP_FAILED) throw std::bad_alloc();
  }
  ZeroPages(const ZeroPages&) = delete;
  ZeroPages& operator=(const ZeroPages&) = delete;
  ~ZeroPages() { munmap(pages_, count_ * sizeof(T)); }

  std::span<T> values() const { return {static_cast<T*>(pages_), count_}; }

 private:
  std::size_t count_;
  void* pages_;
};

}  // namespace test
