#pragma once

#include <cstdint>
#include <span>

#include "jit/lower/dot_plan.hpp"

namespace qj {

// Prepares x as row `row` of a tile of `rows`, in the layout of `plan`. Needs AVX2.
void pack_activations(const Format& format, const DotPlan& plan, std::span<const float> x, int row,
                      int rows, std::uint8_t* tile);

}  // namespace qj
