// Both diagnoses give the permutation and, where it is regular, the slices that would undo it. They
// are empty unless it mends every block. Values are compared before any transform.
#pragma once

#include <span>
#include <string>

#include "authoring/reference.hpp"

namespace jitbench {

std::string diagnose_permuted_values(const Format& format, std::span<const float> stored,
                                     const Reference& reference);

// A code that lands under another scale gives a new value, so this moves the codes themselves.
std::string diagnose_permuted_entries(const AnyWeights& row_major, const Reference& reference);

}  // namespace jitbench
