#pragma once

#include <span>

#include "formats/descriptor/transform.hpp"

namespace qj {

// Throws unless `rotated` is the transposed transform of `x`. Both hold whole groups.
//
// In i8 the last bit of a rotated value can decide how it rounds, so a reference has to take the
// library's. This proves it right first, with none of the code that made it.
void check_rotation(const Transform& transform, std::span<const float> x,
                    std::span<const float> rotated);

}  // namespace qj
