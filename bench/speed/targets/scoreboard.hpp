// The project's speed targets, and samples set against them.
#pragma once

#include <string>
#include <vector>

#include "speed/targets/sample.hpp"

namespace jitbench {

// Both as Markdown tables.
void print_targets(const std::vector<Sample>& samples);
void print_formats(const std::vector<Sample>& samples);

}  // namespace jitbench
