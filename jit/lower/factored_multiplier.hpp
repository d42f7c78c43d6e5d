// Emits the products of a direct kernel whose plan has a Factoring.
#pragma once

#include <span>

#include "jit/lower/multiplier.hpp"

namespace qj {

// As Multiplier does, for one unit. `source` gives the codes, and each vector's decoder the rest.
void multiply_factored(Builder& builder, const Format& format, const DotPlan& plan,
                       OperandSource& source, std::span<OperandDecoder> decoders, int rows,
                       int trip);

}  // namespace qj
