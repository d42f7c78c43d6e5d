#include "speed/targets/sample.hpp"

#include <algorithm>
#include <cmath>

namespace jitbench {

std::optional<double> mean_of(const std::vector<Sample>& samples, Figure figure, std::uint64_t m,
                              std::string_view format) {
  double logarithms = 0;
  int count = 0;
  for (const Sample& sample : samples) {
    const bool counts = format == "core" ? std::ranges::count(kCoreFormats, sample.format) != 0
                                         : sample.format == format;
    if (sample.figure != figure || sample.m != m || !counts) continue;
    logarithms += std::log(sample.value);
    ++count;
  }
  return count == 0 ? std::nullopt : std::optional(std::exp(logarithms / count));
}

}  // namespace jitbench
