#pragma once

#include <string>
#include <vector>

#include "speed/targets/sample.hpp"

namespace jitbench {

// The speed of each core format over the best peer's, as SVG.
std::string headline_chart(const std::vector<Sample>& samples, const std::string& caption);

}  // namespace jitbench
