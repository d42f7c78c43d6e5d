// Whether a candidate deserves to be kept.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "speed/timing/compare.hpp"
#include "speed/tuning/probe.hpp"

namespace jitbench {

struct Trial {
  std::span<Probe> probes;
  // Makes new contexts: one for the candidate, and then one for each rival.
  std::function<std::vector<Context>()> make_contexts;

  // Why the candidate cannot be trusted; empty if it can.
  std::string cross_check(const Context& candidate, const Context& defaults) const;
  // Its speedup over the first rival, if it beats that one in a quick screening and then all of
  // them in a separate confirmation, before the deadline.
  std::optional<double> confirmed_speedup(const Context& candidate, const Context& incumbent,
                                          Clock::time_point deadline) const;
};

}  // namespace jitbench
