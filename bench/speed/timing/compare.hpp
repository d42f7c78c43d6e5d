// Fair timing on a machine whose speed drifts.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <vector>

namespace jitbench {

using Clock = std::chrono::steady_clock;  // for deadlines

struct Pace {
  // Short enough for the machine's speed to hold through a round, long enough to average out ticks.
  double seconds_per_turn = 0.04;
  bool has_thread_pools = true;
  Clock::time_point deadline = Clock::time_point::max();  // after it, no further round begins
};

double median(std::vector<double> values);

struct Timing {
  std::vector<double> seconds_by_round;  // for one call

  double median_seconds() const;
  // The median of the ratios within each round, in which the drift cancels.
  double speedup_over(const Timing& other) const;
  int rounds_won(const Timing& other) const;
};

// Warms up each contender, then times them all in turn, `rounds` times over.
std::vector<Timing> compare(const std::vector<std::function<void()>>& contenders, int rounds,
                            const Pace& pace = {});

// The one stopwatch. It makes exactly that many calls.
double seconds_per_call(const std::function<void()>& call, std::int64_t calls = 1);

}  // namespace jitbench
