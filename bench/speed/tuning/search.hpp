// Improves a profile for one format and activation mode, one group of knobs at a time.
#pragma once

#include <filesystem>
#include <vector>

#include "speed/tuning/trial.hpp"

namespace jitbench {

struct SearchOutcome {
  int tried = 0;
  int kept = 0;
  bool finished = false;  // otherwise, time ran out
};

class Search {
 public:
  // `context` gives the ISA itself, not a cap. The search starts from what `file` holds.
  Search(const Subject& subject, Activations mode, const std::vector<Order>& orders,
         const quantjit::ContextOptions& context, std::filesystem::path file,
         Stopwatch stopwatch = time_probe);

  // Records each confirmed result at once. No candidate begins after `last_start`, and one that is
  // still undecided at `deadline` is dropped.
  SearchOutcome run(Clock::time_point last_start, Clock::time_point deadline);

 private:
  // A group of knobs, for one order or for all that share it.
  struct Step {
    KnobGroup knobs;
    std::vector<Order> orders;
  };

  std::vector<Probe*> probes_for(const Step& step);
  // False if the step has no candidate left.
  bool try_next(Step& step, Clock::time_point deadline);
  TuningTarget target_of(const Step& step) const;
  Entrant entrant_with(const Profile& profile) const;

  const Subject& subject_;
  Activations mode_;
  quantjit::ContextOptions options_;
  std::filesystem::path file_;
  Stopwatch stopwatch_;
  Entrant best_;
  Context defaults_;
  Probes probes_;
  std::vector<Step> steps_;
  SearchOutcome outcome_;
};

// Merges values into the profile file, and tells the user if that was damaged.
void record(const std::filesystem::path& file, const TuningTarget& target,
            const KnobValues& values);

}  // namespace jitbench
