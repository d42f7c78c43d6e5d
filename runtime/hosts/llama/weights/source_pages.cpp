#include "weights/source_pages.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

namespace quantjit::llama {
namespace {

// Less is not worth reading the list of mappings.
constexpr std::size_t kLeastBytes = 64 << 10;
// Reading a page maps its neighbours again, up to this far.
constexpr std::uintptr_t kFaultReach = 2 << 20;

}  // namespace

SourcePages::SourcePages(std::span<const std::byte> bytes) {
  if (bytes.size() < kLeastBytes) return;
  const auto first = reinterpret_cast<std::uintptr_t>(bytes.data());
  std::ifstream mappings("/proc/self/maps");
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  std::string access;
  while (mappings >> std::hex >> start >> dash >> end >> access && end <= first) {
    mappings.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  // Any other memory would lose its contents.
  if (mappings && start <= first && first + bytes.size() <= end && access == "r--s")
    mapping_ = start;
}

void SourcePages::release(std::span<const std::byte> part) const {
  if (mapping_ == 0) return;
  const auto first = reinterpret_cast<std::uintptr_t>(part.data());
  const std::size_t before = std::min(first % kFaultReach, first - mapping_);
  madvise(const_cast<std::byte*>(part.data()) - before, before + part.size(), MADV_DONTNEED);
}

}  // namespace quantjit::llama
