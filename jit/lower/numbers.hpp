// Emits the numbers that codes stand for, whichever way the codes came into their lanes.
#pragma once

#include "formats/descriptor/field.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

// The signed number in bits [first, first + width).
Value signed_bits(Builder& builder, Value word, int first, int width);
// For a field of a float type.
Value float_value(Builder& builder, const Field& field, Value code);
// One of the four e4m3 codes in each lane. The other three then cost little.
Value e4m3_in_quad(Builder& builder, Value codes, int byte);

}  // namespace qj
