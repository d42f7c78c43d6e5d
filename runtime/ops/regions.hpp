// Whether the buffers of a call share bytes. Column ranges of one array do not, though they
// interleave.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace qj {

// `rows` runs of `width` bytes, each `stride` after the one before.
struct Region {
  Region() = default;
  Region(const void* start, std::uint64_t rows, std::uint64_t width, std::uint64_t stride)
      : start(reinterpret_cast<std::uintptr_t>(start)),
        rows(width != 0 ? rows : 0),
        width(width),
        stride(stride) {}
  template <class T>
  Region(std::span<T> values)
      : Region(values.data(), 1, values.size_bytes(), values.size_bytes()) {}

  std::uintptr_t end() const { return rows == 0 ? start : start + (rows - 1) * stride + width; }

  std::uintptr_t start = 0;
  std::uint64_t rows = 0;
  std::uint64_t width = 0;
  std::uint64_t stride = 0;
};

inline bool overlap(const Region& a, const Region& b) {
  if (a.rows == 0 || b.rows == 0 || a.end() <= b.start || b.end() <= a.start) return false;
  for (std::uintptr_t row = a.start; row < a.end(); row += a.stride) {
    // The first row of b that ends after this one's start.
    const std::uint64_t next =
        row < b.start + b.width ? 0 : (row - b.start - b.width) / b.stride + 1;
    if (next < b.rows && b.start + next * b.stride < row + a.width) return true;
  }
  return false;
}

}  // namespace qj
