#include "source_pages.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <fstream>
#include <limits>
#include <string>

namespace quantjit::llama {
namespace {

// Less is not worth reading the list of mappings.
constexpr std::size_t kLeastBytes = 128 << 10;

bool in_shared_read_only_mapping(std::uintptr_t first, std::uintptr_t last) {
  std::ifstream mappings("/proc/self/maps");
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  for (std::string access; mappings >> std::hex >> start >> dash >> end >> access;) {
    if (end > first) return start <= first && last <= end && access == "r--s";
    mappings.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return false;
}

}  // namespace

void release_if_mapped(std::span<const std::byte> bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(bytes.data());
  // Any other memory would lose its contents.
  if (bytes.size() < kLeastBytes || !in_shared_read_only_mapping(first, first + bytes.size()))
    return;
  const std::size_t page = sysconf(_SC_PAGESIZE);
  const std::size_t skipped = -first % page;
  madvise(const_cast<std::byte*>(bytes.data()) + skipped, (bytes.size() - skipped) / page * page,
          MADV_DONTNEED);
}

}  // namespace quantjit::llama
