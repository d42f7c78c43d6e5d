#include "speed/timing/measure.hpp"

#include <quantjit/tuning.hpp>

#include <algorithm>
#include <cmath>

#include "io/random_operands.hpp"
#include "io/terminal.hpp"
#include "speed/timing/compare.hpp"
#include "speed/timing/quantjit_contender.hpp"

namespace jitbench {
namespace {

// Engines round activations in different groups, which costs each about 1%, and one that saturates
// on extreme codes is off by 5%. Misread weights differ by about 100%.
constexpr double kAgreementTolerance = 0.15;

std::optional<double> speedup_over_best_peer(const Timing& timing, std::span<const Timing> peers) {
  std::optional<double> least;
  for (const Timing& peer : peers) {
    least = std::min(least.value_or(HUGE_VAL), timing.speedup_over(peer));
  }
  return least;
}

Context without_profile(quantjit::ContextOptions options) {
  options.profile = quantjit::Profile();
  return Context(options);
}

}  // namespace

void Harness::measure(const AnyWeights& weights, const Case& timed,
                      Measurements& measurements) const {
  const Context context(timed.context);
  note_profile_problems(context.info());
  const std::vector<float> x = random_activations(timed.m, weights.in());
  const Workload workload{weights, timed.m, x, context.info().threads, in_cache};

  auto ours = std::make_unique<QuantjitContender>(workload, context, timed.order, timed.mode);
  note_if_interpreted(ours->kernel(), timed.context.isa);
  std::vector<std::unique_ptr<Contender>> contenders;
  contenders.push_back(std::move(ours));
  if (against_defaults && context.info().tuned_values > 0) {
    contenders.push_back(std::make_unique<QuantjitContender>(
        workload, without_profile(timed.context), timed.order, timed.mode, kDefaultsEngine));
  }
  for (const Peer& peer : peers) peer.add_contenders(workload, contenders);

  std::vector<Result> results;
  std::vector<std::function<void()>> calls;
  for (const std::unique_ptr<Contender>& contender : contenders) {
    Result result;
    result.method = contender->method();
    result.format = weights.format().name();
    result.n = weights.out();
    result.k = weights.in();
    result.m = timed.m;
    result.threads = workload.threads;

    contender->run();
    if (contender != contenders.front()) {
      result.difference = relative_rms_difference(contender->output(), contenders[0]->output());
      if (!(*result.difference <= kAgreementTolerance)) {
        note(fmt::format(
            "leaving out {}: it disagrees with quantjit by {:.1f}% on {} {} x {} at M = {}",
            result.method.engine, 100 * *result.difference, result.format, result.n, result.k,
            result.m));
        ++measurements.disagreements;
        continue;
      }
    }
    results.push_back(result);
    calls.emplace_back([&contender = *contender] { contender.run(); });
  }

  const std::vector<Timing> timings = compare(calls, rounds);
  const bool has_defaults = results.size() > 1 && results[1].is_defaults();
  if (has_defaults) results[0].vs_defaults = timings[0].speedup_over(timings[1]);
  const auto peer_timings = std::span(timings).subspan(has_defaults ? 2 : 1);
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i].seconds = timings[i].median_seconds();
    results[i].vs_best_peer = speedup_over_best_peer(timings[i], peer_timings);
    measurements.results.push_back(results[i]);
  }
}

void require_agreement(std::uint64_t disagreements) {
  if (disagreements == 0) return;
  fail(
      "{} peer results were left out because they disagree with quantjit; run `jitbench verify`, "
      "and check that the peer means the same format by that GGUF id",
      disagreements);
}

}  // namespace jitbench
