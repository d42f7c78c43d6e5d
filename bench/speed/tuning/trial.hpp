// Whether a candidate deserves to be kept.
#pragma once

#include <optional>
#include <string>

#include "speed/timing/compare.hpp"
#include "speed/tuning/knob_group.hpp"
#include "speed/tuning/probe.hpp"

namespace jitbench {

struct Entrant {
  Profile profile;
  Context context;  // with that profile
};

// A timing for each entrant.
using Stopwatch = std::function<std::vector<Timing>(Probe&, const std::vector<Entrant>&, int rounds,
                                                    const Pace&)>;
std::vector<Timing> time_probe(Probe& probe, const std::vector<Entrant>& entrants, int rounds,
                               const Pace& pace);

struct Trial {
  std::vector<Probe*> probes;
  Stopwatch stopwatch;
  // On new contexts: the candidate, and then each rival.
  std::function<std::vector<Entrant>()> make_entrants;

  // Why the candidate cannot be trusted; empty if it can.
  std::string cross_check(const Context& candidate, const Context& defaults) const;
  // Its speedup over the first rival, if it beats that one in a quick screening and then all of
  // them in a separate confirmation, before the deadline.
  std::optional<double> confirmed_speedup(const Entrant& candidate, const Entrant& incumbent,
                                          Clock::time_point deadline) const;
};

}  // namespace jitbench
