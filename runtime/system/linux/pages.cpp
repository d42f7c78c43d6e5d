#include "runtime/system/pages.hpp"

#include <sys/mman.h>
#include <unistd.h>
#include <cerrno>
#include <fstream>
#include <limits>
#include <string>
#include <tuple>

namespace qj {
namespace {

std::error_code call_on_pages(int (*call)(void*, std::size_t, int),
                              std::span<const std::byte> bytes, int argument) {
  const std::size_t lead = reinterpret_cast<std::uintptr_t>(bytes.data()) % getpagesize();
  if (bytes.empty() ||
      call(const_cast<std::byte*>(bytes.data()) - lead, lead + bytes.size(), argument) == 0)
    return {};
  return {errno, std::generic_category()};
}

}  // namespace

std::shared_ptr<std::byte> map_pages(std::size_t size, PageUse use) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (use == PageUse::sparse ? MAP_NORESERVE : 0);
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  return {static_cast<std::byte*>(pages), [size](std::byte* start) { munmap(start, size); }};
}

// Linux takes a touch for the claim.
bool claim_pages(std::span<const std::byte> /*bytes*/) { return true; }

void advise_pages(std::span<std::byte> bytes, std::uint64_t local_bytes) {
  const std::size_t page = getpagesize();
  void* start = bytes.data();
  std::size_t size = bytes.size();
  if (std::align(page, page, start, size) == nullptr) return;
  madvise(start, size / page * page,
          local_bytes >= 4 * kHugePage ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

std::error_code make_executable(std::span<const std::byte> bytes) {
  return call_on_pages(mprotect, bytes, PROT_READ | PROT_EXEC);
}

std::error_code make_writable(std::span<const std::byte> bytes) {
  return call_on_pages(mprotect, bytes, PROT_READ | PROT_WRITE);
}

std::error_code lock_pages(std::span<const std::byte> bytes) {
  if (mlock(bytes.data(), bytes.size()) == 0) return {};
  return {errno, std::generic_category()};
}

void release_mapped_pages(std::span<const std::byte> bytes) {
  std::ignore = call_on_pages(madvise, bytes, MADV_DONTNEED);  // they would only stay
}

const std::byte* file_mapping_of(std::span<const std::byte> bytes) {
  const auto first = reinterpret_cast<std::uintptr_t>(bytes.data());
  std::ifstream mappings("/proc/self/maps");
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  char dash = 0;
  std::string access;
  while (mappings >> std::hex >> start >> dash >> end >> access && end <= first) {
    mappings.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  const bool is_inside = mappings && start <= first && first + bytes.size() <= end;
  return is_inside && access == "r--s" ? bytes.data() - (first - start) : nullptr;
}

}  // namespace qj
