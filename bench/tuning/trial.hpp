// Whether a candidate deserves to be kept.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "timing/compare.hpp"
#include "tuning/probe.hpp"

namespace jitbench {

struct Trial {
  std::span<Probe> probes;
  const Context& candidate;

  // Why the candidate cannot be trusted; empty if it can. `same_bits` allows no rounding.
  std::string cross_check(const Context& defaults, bool same_bits) const;
  // Its speedup over the first rival, if it beats that one in a quick screening and then all of
  // them in a separate confirmation, before the deadline.
  std::optional<double> confirmed_speedup(const std::vector<Context>& rivals,
                                          Clock::time_point deadline) const;
};

}  // namespace jitbench
