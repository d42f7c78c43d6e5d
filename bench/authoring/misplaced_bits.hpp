// Mistakes in where a code's bits lie. Both diagnoses are empty unless they mend every block, and
// compare values before any transform.
#pragma once

#include <string>

#include "authoring/reference.hpp"

namespace jitbench {

// One field reads its own bits in a wrong order: within a plane, or planes in each other's place.
std::string diagnose_misplaced_bits(const AnyWeights& row_major, const Reference& reference);

// Two fields read each other's bits, in one plane or in all.
std::string diagnose_swapped_bits(const AnyWeights& row_major, const Reference& reference);

}  // namespace jitbench
