// Results as SVG. They are all for one thread count, and there is at least one.
#pragma once

#include <string>
#include <vector>

#include "speed/timing/limits.hpp"
#include "speed/timing/result.hpp"

namespace jitbench {

std::string roofline_chart(const std::vector<Result>& results, const Limits& limits);
std::string bar_chart(const std::vector<Result>& results);

}  // namespace jitbench
