// The mistakes in a descriptor that its blocks can reveal. Each diagnosis is empty unless it mends
// every block, and gives the corrected line where it can. Values are compared before any transform.
#pragma once

#include <span>
#include <string>

#include "authoring/reference.hpp"

namespace jitbench {

std::string diagnose_permuted_values(const Format& format, std::span<const float> stored,
                                     const Reference& reference);

// A code that lands under another scale gives a new value, so this moves the codes themselves.
std::string diagnose_permuted_entries(const AnyWeights& row_major, const Reference& reference);

// One field reads its own bits in a wrong order: within a plane, or planes in each other's place.
std::string diagnose_misplaced_bits(const AnyWeights& row_major, const Reference& reference);

// Two fields read each other's bits, in one plane or in all.
std::string diagnose_swapped_bits(const AnyWeights& row_major, const Reference& reference);

// A field lacks a whole or half number, as when `value` has q - 31 for q - 32.
std::string diagnose_wrong_offset(const AnyWeights& row_major, const Reference& reference);

}  // namespace jitbench
