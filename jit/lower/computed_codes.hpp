// Emits the steps of a computed field.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "jit/lower/bit_source.hpp"

namespace qj {

// `columns` has one column for all lanes, or one for each.
Value emit_steps(Builder& builder, std::span<const IntegerStep> steps, Value bits,
                 std::span<const int> columns);

// Adds the wires that bring the bits of an entry to bit `to` and up.
using Wiring = std::function<void(const EntryPlace& place, int to, std::vector<Wire>& wires)>;

// The codes of four entries, a byte each, from bit `shift` of it.
Value computed_quad(Builder& builder, const Field& field,
                    const std::array<EntryPlace, kQuad>& places, int shift, const Wiring& wiring);

}  // namespace qj
