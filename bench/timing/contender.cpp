#include "timing/contender.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <memory>

#include "io/terminal.hpp"

namespace jitbench {

std::uint64_t Workload::copies(std::uint64_t weight_bytes) const {
  // A model's weights come from memory, not from cache. That decides the speed of small batches.
  constexpr std::uint64_t kComputeBoundBatch = 64;
  constexpr std::uint64_t kCycledBytes = 200 << 20;
  constexpr std::uint64_t kMostCopies = 1 << 18;  // each needs a handle, or a peer's graph
  if (in_cache || m >= kComputeBoundBatch) return 1;
  const std::uint64_t needed = (kCycledBytes + weight_bytes - 1) / weight_bytes;
  if (needed <= kMostCopies) return needed;
  note(fmt::format("weights of {} bytes are too small to fill {} MiB; cycling through {} copies",
                   weight_bytes, kCycledBytes >> 20, kMostCopies));
  return kMostCopies;
}

void prefer_huge_pages(void* data, std::size_t size) {
  const std::size_t page_size = sysconf(_SC_PAGESIZE);
  if (std::align(page_size, page_size, data, size) != nullptr) {
    madvise(data, size - size % page_size, MADV_HUGEPAGE);
  }
}

}  // namespace jitbench
