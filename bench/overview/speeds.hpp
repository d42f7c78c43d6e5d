// The speeds of a workload, set against the machine's limits.
#pragma once

#include <optional>

#include "overview/workload.hpp"
#include "speed/timing/limits.hpp"
#include "speed/timing/result.hpp"

namespace jitbench {

struct FormatSpeed {
  const FormatShare* share;
  // Nothing where the host would multiply.
  std::optional<Result> one_row;
  std::optional<Result> batch;
};

// The limits, a row for each speed and, if the speeds cover a model, the tokens a second.
void print_speeds(const std::vector<FormatSpeed>& speeds, Limits limits,
                  const OverviewWorkload& workload, const char* host);

}  // namespace jitbench
