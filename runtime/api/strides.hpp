// The checks on arrays that have a stride for each axis.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "formats/arithmetic.hpp"

namespace qj {

inline constexpr std::uint64_t kLongestAxis = INT32_MAX;

inline std::int64_t checked_count(const char* name, std::uint64_t count) {
  if (count > kLongestAxis)
    fail(Fault::argument, "`{}` is {}, and the limit is {}", name, count, kLongestAxis);
  return static_cast<std::int64_t>(count);
}

struct Axis {
  std::int64_t count;
  std::int64_t stride;
};

// A lone entry may have any stride.
inline Axis axis_of(std::int64_t count, std::uint64_t stride, std::uint64_t otherwise) {
  return {count, static_cast<std::int64_t>(
                     checked_size(1, stride != 0 && count > 1 ? stride : otherwise))};
}

// Up to the end of the last row.
inline std::uint64_t extent_of(std::initializer_list<Axis> axes, std::uint64_t row) {
  if (row == 0 || std::ranges::any_of(axes, [](Axis axis) { return axis.count == 0; })) return 0;
  for (const auto& [count, stride] : axes) row = checked_size(count - 1, stride, row);
  return row;
}

}  // namespace qj
