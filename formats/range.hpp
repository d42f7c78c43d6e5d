#pragma once

#include <algorithm>
#include <cstdint>

namespace qj {

struct Range {
  std::int64_t first = 0;
  std::int64_t last = 0;  // one past

  std::int64_t size() const { return last - first; }
  Range within(Range other) const {
    return {std::max(first, other.first), std::min(last, other.last)};
  }
  bool operator==(const Range&) const = default;
};

// One of `count` equal parts of some work.
struct Share {
  std::uint64_t index = 0;
  std::uint64_t count = 1;

  // Its part of [0, size).
  Range of(std::int64_t size) const {
    if (count == 1) return {0, size};
    const auto boundary = [&](std::uint64_t i) {
      return static_cast<std::int64_t>((static_cast<__uint128_t>(size) * i + count - 1) / count);
    };
    return {boundary(index), boundary(index + 1)};
  }
};

// Calls visit(part) for consecutive parts of at most `size`.
template <class Visit>
void for_parts(Range range, std::int64_t size, Visit visit) {
  for (std::int64_t first = range.first; first < range.last; first += size) {
    visit(Range{first, std::min(first + size, range.last)});
  }
}

}  // namespace qj
