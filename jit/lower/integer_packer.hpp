#pragma once

#include <cstdint>
#include <span>

#include "jit/lower/dot_plan.hpp"

namespace qj {

// pack_activations for whole groups, in a mode with integers.
void pack_integers(const DotPlan& plan, std::span<const float> x, int row, int rows,
                   std::uint8_t* tile);

}  // namespace qj
