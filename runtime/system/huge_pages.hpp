#pragma once

#include <sys/mman.h>

#include <cstdint>

namespace qj {

inline constexpr std::uint64_t kHugePage = 2 << 20;

// For memory in which runs of `local_bytes` belong to different NUMA nodes. A page lies on one.
inline int huge_page_advice(std::uint64_t local_bytes) {
  return local_bytes >= 4 * kHugePage ? MADV_HUGEPAGE : MADV_NOHUGEPAGE;
}

}  // namespace qj
