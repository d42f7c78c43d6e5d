#include "runtime/system/buffer.hpp"

#include <new>

#include "formats/arithmetic.hpp"
#include "runtime/system/pages.hpp"

namespace qj {
namespace {

[[noreturn]] void out_of_memory(std::uint64_t size) {
  fail(Fault::memory, "cannot allocate {} bytes; free memory, or use the weights in place", size);
}

}  // namespace

std::shared_ptr<std::uint8_t> allocate_buffer(std::uint64_t size, std::uint64_t local_bytes) {
  if (size < kHugePage) {
    constexpr std::align_val_t kLine{kLineBytes};
    try {
      void* memory = ::operator new(round_up<std::uint64_t>(size + 1, kLineBytes), kLine);
      return {static_cast<std::uint8_t*>(memory),
              [](void* start) { ::operator delete(start, kLine); }};
    } catch (const std::bad_alloc&) {
      out_of_memory(size);
    }
  }
  const std::shared_ptr<std::byte> pages = map_aligned_pages(size);
  if (!pages) out_of_memory(size);
  // Whole huge pages only, so that no more memory becomes resident than was asked for.
  advise_pages({pages.get(), size / kHugePage * kHugePage}, local_bytes);
  return std::reinterpret_pointer_cast<std::uint8_t>(pages);
}

}  // namespace qj
