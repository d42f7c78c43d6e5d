#pragma once

#include <vector>

#include "io/settings.hpp"

namespace jitbench {

// One context for each ISA to be verified. Prints their names.
std::vector<Context> create_contexts(const quantjit::ContextOptions& options, bool with_scalar);

}  // namespace jitbench
