// An array with a stride for each of four axes, of which the first runs along a row.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace qj {

// The values are those of qj_element, and the first three those of FloatType.
enum class Element { f32, f16, bf16, i32, i64, byte };

constexpr std::int64_t bytes_of(Element type) {
  return std::array{4, 2, 2, 4, 8, 1}[static_cast<int>(type)];
}

using Counts = std::array<std::int64_t, 4>;

struct View {
  std::uintptr_t start = 0;
  Element type = Element::f32;
  Counts counts{};
  Counts strides{};  // in bytes; 0 where it is repeated, or has a count of 1

  static View dense(std::uintptr_t start, Element type, const Counts& counts) {
    View view = {start, type, counts};
    for (std::int64_t axis = 0, stride = bytes_of(type); axis < 4; stride *= counts[axis++])
      view.strides[axis] = counts[axis] > 1 ? stride : 0;
    return view;
  }

  std::int64_t size() const { return counts[0] * counts[1] * counts[2] * counts[3]; }
  // In bytes, over the first so many axes.
  std::int64_t extent(int axes = 4) const {
    std::int64_t bytes = bytes_of(type);
    for (int axis = 0; axis < axes; ++axis) bytes += (counts[axis] - 1) * strides[axis];
    return size() != 0 ? bytes : 0;
  }
  // Whether it has no gaps and no repeats along the first so many axes.
  bool is_dense(int axes) const {
    const View other = dense(start, type, counts);
    for (int axis = 0; axis < axes; ++axis) {
      if (strides[axis] != other.strides[axis]) return false;
    }
    return true;
  }
  bool overlaps(const View& other) const {
    return start < other.start + other.extent() && other.start < start + extent();
  }
  std::int64_t offset(std::int64_t i1, std::int64_t i2, std::int64_t i3) const {
    return i1 * strides[1] + i2 * strides[2] + i3 * strides[3];
  }
  bool operator==(const View&) const = default;
};

}  // namespace qj
