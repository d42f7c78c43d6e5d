#pragma once

#include <string>

#include "authoring/reference.hpp"

namespace jitbench {

// Finds a field that gives the expected values once a whole or half number is added to it, as when
// `value` has q - 31 for q - 32. Empty if there is none. Values are compared before any transform.
std::string diagnose_wrong_offset(const AnyWeights& row_major, const Reference& reference);

}  // namespace jitbench
