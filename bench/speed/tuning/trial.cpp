#include "speed/tuning/trial.hpp"

#include <algorithm>
#include <cmath>

#include "io/terminal.hpp"
#include "speed/timing/contender.hpp"

namespace jitbench {
namespace {

// Exact sums are added in another order when the tiles change.
constexpr double kRoundingTolerance = 1e-5;
// `direct_rows` can move a batch between kernels that round differently.
constexpr double kModeTolerance = 3e-2;
constexpr double kLeastSpeedup = 1.03;
constexpr double kSecondsPerTurn = 0.008;

struct Stage {
  int rounds;
  int least_wins;
};
constexpr Stage kScreening = {2, 2};
// Of two equals, one wins this often in 6% of such stages, and in 0.4% of pairs of them.
constexpr Stage kConfirmation = {7, 6};

// A candidate's record against one rival. A knob may matter to one probe alone, so a clear win
// there is enough if no other probe suffers.
class Score {
 public:
  void add(const Timing& candidate, const Timing& rival, const Stage& stage) {
    const double speedup = candidate.speedup_over(rival);
    has_win_ |= speedup >= kLeastSpeedup && candidate.rounds_won(rival) >= stage.least_wins;
    has_loss_ |= speedup <= 1 / kLeastSpeedup;
    log_sum_ += std::log(speedup);
    ++probes_;
  }
  bool has_loss() const { return has_loss_; }
  bool wins() const { return has_win_ && !has_loss_ && speedup() > 1; }
  double speedup() const { return std::exp(log_sum_ / probes_); }

 private:
  bool has_win_ = false;
  bool has_loss_ = false;
  double log_sum_ = 0;
  int probes_ = 0;
};

double tolerance(Activations one, Activations other) {
  // In attention, what `auto` rounds depends on the knobs.
  if (one != other || one == Activations::automatic) return kModeTolerance;
  return one == Activations::f32 || one == Activations::bf16 ? kRoundingTolerance : 0;
}

// The first entrant is the candidate.
std::optional<double> race(const Trial& trial, const std::vector<Entrant>& entrants,
                           const Stage& stage, const Pace& pace) {
  std::vector<Score> scores(entrants.size() - 1);
  for (Probe* probe : trial.probes) {
    const std::vector<Timing> timings = trial.stopwatch(*probe, entrants, stage.rounds, pace);
    if (Clock::now() >= pace.deadline) return {};
    for (std::size_t rival = 0; rival < scores.size(); ++rival) {
      scores[rival].add(timings.front(), timings[rival + 1], stage);
    }
    if (std::ranges::any_of(scores, &Score::has_loss)) return {};
  }
  if (!std::ranges::all_of(scores, &Score::wins)) return {};
  return scores.front().speedup();
}

}  // namespace

std::vector<Timing> time_probe(Probe& probe, const std::vector<Entrant>& entrants, int rounds,
                               const Pace& pace) {
  std::vector<std::function<void()>> calls;
  for (const Entrant& entrant : entrants) {
    probe.run(entrant.context);  // emits its kernels
    calls.emplace_back([&] { probe.run(entrant.context); });
  }
  return compare(calls, rounds, pace);
}

std::string Trial::cross_check(const Context& candidate, const Context& defaults) const {
  for (Probe* probe : probes) {
    const double difference =
        relative_rms_difference(probe->outputs(candidate), probe->outputs(defaults));
    if (const char* fallback = candidate.info().fallback) return fallback;
    if (!(difference <= tolerance(probe->served_mode(candidate), probe->served_mode(defaults)))) {
      return fmt::format("its output differs from the defaults' by {:.1e}", difference);
    }
  }
  return {};
}

std::optional<double> Trial::confirmed_speedup(const Entrant& candidate, const Entrant& incumbent,
                                               Clock::time_point deadline) const {
  const Pace pace{kSecondsPerTurn, candidate.context.info().threads > 1, deadline};
  if (!race(*this, {candidate, incumbent}, kScreening, pace)) return {};
  // Where a context's threads and memory happen to lie can favour it in every round, so the
  // confirmation is won twice, with new contexts each time.
  if (!race(*this, make_entrants(), kConfirmation, pace)) return {};
  return race(*this, make_entrants(), kConfirmation, pace);
}

}  // namespace jitbench
