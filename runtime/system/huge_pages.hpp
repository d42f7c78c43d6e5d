#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>
#include <span>

namespace qj {

inline constexpr std::uint64_t kHugePage = 2 << 20;

// For memory in which runs of `local_bytes` belong to different NUMA nodes. A page lies on one.
inline int huge_page_advice(std::uint64_t local_bytes) {
  return local_bytes >= 4 * kHugePage ? MADV_HUGEPAGE : MADV_NOHUGEPAGE;
}

// Gives that advice for the whole pages of `bytes`.
inline void advise_pages(std::span<std::byte> bytes, std::uint64_t local_bytes) {
  constexpr std::uintptr_t kPage = 4096;
  const std::uintptr_t skipped = -reinterpret_cast<std::uintptr_t>(bytes.data()) % kPage;
  if (skipped < bytes.size())
    madvise(&bytes[skipped], (bytes.size() - skipped) / kPage * kPage,
            huge_page_advice(local_bytes));
}

}  // namespace qj
