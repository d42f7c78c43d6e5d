// Fair timing on a machine whose speed drifts.
#pragma once

#include <functional>
#include <vector>

namespace jitbench {

struct Timing {
  std::vector<double> seconds_by_round;  // for one call

  double median_seconds() const;
  // The median of the ratios within each round, in which the drift cancels.
  double speedup_over(const Timing& other) const;
};

// Warms up each contender, then times them all in turn, `rounds` times over.
std::vector<Timing> compare(const std::vector<std::function<void()>>& contenders, int rounds);

double seconds_taken(const std::function<void()>& work);

}  // namespace jitbench
