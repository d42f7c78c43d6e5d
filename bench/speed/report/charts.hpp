// Results as SVG. There is at least one.
#pragma once

#include <string>
#include <vector>

#include "speed/timing/limits.hpp"
#include "speed/timing/result.hpp"

namespace jitbench {

struct Bar {
  std::string name;
  double speed;
  std::string caption;
  const char* colour;
};

// Its bars share a scale.
struct BarGroup {
  std::string title;
  std::vector<Bar> bars;
};

// Of one thread count.
std::string roofline_chart(const std::vector<Result>& results, const Limits& limits);
std::string bar_chart(const std::vector<BarGroup>& groups);
std::string bar_chart(const std::vector<Result>& results);

}  // namespace jitbench
