// x as a kernel takes it. The kernel's own cross-check covers this.
#pragma once

#include <cstdint>
#include <span>

#include "jit/lower/dot_plan.hpp"

namespace qj {

inline constexpr int kLargestUnit = 4096;  // in weights

// Each writes whole groups to row `row` of a tile of `rows`, in the layout of `plan`.
struct GroupPacker {
  void (*pack)(const DotPlan& plan, std::span<const float> x, int row, int rows,
               std::uint8_t* tile);
  // From a tile of one row.
  void (*copy)(const DotPlan& plan, std::size_t groups, const std::uint8_t* alone, int row,
               int rows, std::uint8_t* tile);
  // W's side of w8a8: makes a wide strip, which begins with the largest magnitude of each row, out
  // of `weights` vectors of 16 floats.
  void (*round_strip)(const DotPlan& plan, const float* floats, std::int64_t weights,
                      std::uint8_t* strip);
};

const GroupPacker& group_packer(Target target);

// Packs x of any length, which it first pads and rotates as the format needs.
void pack_activations(const Format& format, const DotPlan& plan, std::span<const float> x, int row,
                      int rows, std::uint8_t* tile);

}  // namespace qj
