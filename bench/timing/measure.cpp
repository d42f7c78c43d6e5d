#include "timing/measure.hpp"

#include <algorithm>
#include <cmath>

#include "inputs/activations.hpp"
#include "io/terminal.hpp"
#include "timing/compare.hpp"
#include "timing/quantjit_contender.hpp"

namespace jitbench {
namespace {

// Engines round activations in different groups, which costs each about 1%. Misread weights differ
// by about 100%.
constexpr double kAgreementTolerance = 0.05;

double relative_rms_difference(std::span<const float> actual, std::span<const float> expected) {
  double difference = 0;
  double magnitude = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(double{actual[i]} - expected[i], 2);
    magnitude += std::pow(double{expected[i]}, 2);
  }
  return difference == 0 ? 0 : std::sqrt(difference / magnitude);
}

// The first timing is quantjit's.
std::optional<double> speedup_over_best_peer(const Timing& timing, std::span<const Timing> all) {
  std::optional<double> least;
  for (const Timing& peer : all.subspan(1)) {
    least = std::min(least.value_or(HUGE_VAL), timing.speedup_over(peer));
  }
  return least;
}

}  // namespace

void Harness::measure(const AnyWeights& weights, const Case& timed,
                      Measurements& measurements) const {
  const Context context(timed.context);
  const std::vector<float> x = random_activations(timed.m, weights.in());
  const Workload workload{weights, timed.m, x, context.info().threads, in_cache};

  auto ours = std::make_unique<QuantjitContender>(workload, context, timed.order, timed.mode);
  note_if_interpreted(ours->kernel(), timed.context.isa);
  std::vector<std::unique_ptr<Contender>> contenders;
  contenders.push_back(std::move(ours));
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
        note(fmt::format("{} disagrees with quantjit by {:.1f}% on {} {} x {} at M = {}",
                         result.method.engine, 100 * *result.difference, result.format, result.n,
                         result.k, result.m));
        ++measurements.disagreements;
        continue;
      }
    }
    results.push_back(result);
    calls.emplace_back([&contender = *contender] { contender.run(); });
  }

  const std::vector<Timing> timings = compare(calls, rounds);
  for (std::size_t i = 0; i < results.size(); ++i) {
    results[i].seconds = timings[i].median_seconds();
    results[i].vs_best_peer = speedup_over_best_peer(timings[i], timings);
    measurements.results.push_back(results[i]);
  }
}

}  // namespace jitbench
