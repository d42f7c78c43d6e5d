#include "speed/timing/memory.hpp"

#include <new>

#include "io/terminal.hpp"

namespace jitbench {

std::uint64_t copies_to_outgrow_caches(std::uint64_t weight_bytes) {
  constexpr std::uint64_t kMostCopies = 1 << 18;  // each needs a handle, or a peer's graph
  const std::uint64_t needed = (kCycledBytes + weight_bytes - 1) / weight_bytes;
  if (needed <= kMostCopies) return needed;
  note(fmt::format("weights of {} bytes are too small to fill {} MiB; cycling through {} copies",
                   weight_bytes, kCycledBytes >> 20, kMostCopies));
  return kMostCopies;
}

HugePages allocate_huge_pages(std::size_t size) {
  size = round_up(size, qj::kHugePage);
  constexpr std::align_val_t kAlignment{qj::kHugePage};
  HugePages memory(static_cast<std::byte*>(::operator new(size, kAlignment)),
                   [](void* start) { ::operator delete(start, kAlignment); });
  prefer_huge_pages(memory.get(), size);
  return memory;
}

}  // namespace jitbench
