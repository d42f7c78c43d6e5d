// A *code* is what one entry of a field stores: its cell's bits, or one base-3 digit. The codes of
// fields that are chosen together are joined, low bits first.
#pragma once

#include <cstdint>
#include <span>

#include "formats/descriptor/format.hpp"

namespace qj {

// Refuses a format in which some entry cannot be set without changing another.
void require_scalar_codes(const Format& format);

int code_bits(const Field& field);
int code_bits(const Format& format, std::span<const int> fields);
// NaN for a code that means nothing, or on which decoders disagree.
float code_value(const Field& field, std::uint32_t code);
// Whether the descriptor lets a quantizer write this joined code.
bool may_write(const Format& format, std::span<const int> fields, std::uint32_t joined);

}  // namespace qj
