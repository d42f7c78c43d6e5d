// Memory that is read the way a model's weights are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include "runtime/system/pages.hpp"

namespace jitbench {

inline constexpr std::size_t kCacheLineSize = 64;
// Cycling through this much keeps it out of the caches.
inline constexpr std::uint64_t kCycledBytes = 200 << 20;

constexpr std::uint64_t round_up(std::uint64_t size, std::uint64_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

// How many copies fill kCycledBytes, if each takes `weight_bytes`.
std::uint64_t copies_to_outgrow_caches(std::uint64_t weight_bytes);

// Call before the memory is first touched. Page size can change read speed by half, and the
// library's prepack asks for huge pages, so to be fair the weights of every contender do.
inline void prefer_huge_pages(void* data, std::size_t size) {
  qj::advise_pages({static_cast<std::byte*>(data), size});
}

using HugePages = std::unique_ptr<std::byte, void (*)(void*)>;
HugePages allocate_huge_pages(std::size_t size);

}  // namespace jitbench
