// Puts into words how a format is lowered. `mode` is the one that the caller asks for.
#pragma once

#include <string>

#include "formats/layout/matrix.hpp"
#include "jit/target.hpp"

namespace qj {

// Lines on how products are formed and summed.
std::string describe_arithmetic(const Format& format, Target target, Activations mode,
                                bool batched);

// The general means that the decoder of one field falls back on; empty if it needs none.
std::string describe_general_steps(const Format& format, int field, Order order, Target target,
                                   Activations mode);

}  // namespace qj
