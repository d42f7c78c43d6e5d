#pragma once

#include <cstdint>
#include <span>

#include "jit/lower/dot_plan.hpp"

namespace qj {

inline constexpr int kLargestUnit = 4096;  // in weights

// Prepares x as row `row` of a tile of `rows`, in the layout of `plan`. Needs AVX2.
void pack_activations(const Format& format, const DotPlan& plan, std::span<const float> x, int row,
                      int rows, std::uint8_t* tile);

// Copies `weights` activations from a tile of one row into row `row` of a tile of `rows`.
void copy_activations(const DotPlan& plan, std::size_t weights, const std::uint8_t* alone, int row,
                      int rows, std::uint8_t* tile);

}  // namespace qj
