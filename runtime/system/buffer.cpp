#include "runtime/system/buffer.hpp"

#include <sys/mman.h>

#include <cstdlib>

#include "formats/arithmetic.hpp"
#include "runtime/system/huge_pages.hpp"

namespace qj {
namespace {

[[noreturn]] void out_of_memory(std::uint64_t size) {
  fail(Fault::memory, "cannot allocate {} bytes; free memory, or use the weights in place", size);
}

}  // namespace

std::shared_ptr<std::uint8_t> allocate_buffer(std::uint64_t size, std::uint64_t local_bytes) {
  if (size < kHugePage) {
    void* memory = std::aligned_alloc(kLineBytes, round_up<std::uint64_t>(size + 1, kLineBytes));
    if (memory == nullptr) out_of_memory(size);
    return {static_cast<std::uint8_t*>(memory), std::free};
  }
  const std::uint64_t mapped = size + kHugePage;
  void* pages = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) out_of_memory(size);
  const auto address = reinterpret_cast<std::uint64_t>(pages);
  std::uint8_t* start =
      static_cast<std::uint8_t*>(pages) + (round_up(address, kHugePage) - address);
  // Whole huge pages only, so that no more memory becomes resident than was asked for.
  madvise(start, size / kHugePage * kHugePage, huge_page_advice(local_bytes));
  return {start, [pages, mapped](std::uint8_t* /*start*/) { munmap(pages, mapped); }};
}

}  // namespace qj
