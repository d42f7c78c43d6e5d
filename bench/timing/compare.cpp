#include "timing/compare.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <ctime>
#include <thread>

#include "io/terminal.hpp"

namespace jitbench {
namespace {

// Short enough for the machine's speed to hold through a round, long enough to average out ticks.
constexpr double kSecondsPerTurn = 0.04;

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

benchmark::IterationCount calls_per_turn(const std::function<void()>& call) {
  for (benchmark::IterationCount calls = 1;; calls *= 2) {
    const double seconds = seconds_taken([&] {
      for (benchmark::IterationCount i = 0; i < calls; ++i) call();
    });
    if (seconds >= kSecondsPerTurn / 4) return std::ceil(calls * kSecondsPerTurn / seconds);
  }
}

// Thread pools spin for a while after their last job, which would slow the next contender.
void wait_for_idle_threads() {
  constexpr std::chrono::milliseconds kNap(10);
  constexpr std::clock_t kIdleCpuTime = CLOCKS_PER_SEC / 500;
  constexpr int kMostNaps = 30;
  for (int naps = 0; naps < kMostNaps; ++naps) {
    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(kNap);
    if (std::clock() - before < kIdleCpuTime) return;
  }
}

class Collector : public benchmark::BenchmarkReporter {
 public:
  bool ReportContext(const Context&) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) seconds = run.real_accumulated_time / run.iterations;
  }

  double seconds = 0;
};

double time_turn(const std::function<void()>& call, benchmark::IterationCount calls) {
  const auto turn = [&call](benchmark::State& state) {
    for ([[maybe_unused]] auto iteration : state) call();
  };
  benchmark::ClearRegisteredBenchmarks();
  benchmark::RegisterBenchmark("turn", turn)->Iterations(calls)->Repetitions(1)->UseRealTime();
  Collector collector;
  benchmark::RunSpecifiedBenchmarks(&collector, "turn");
  if (collector.seconds <= 0) fail("Google Benchmark timed nothing; unset BENCHMARK_* variables");
  return collector.seconds;
}

}  // namespace

double Timing::median_seconds() const { return median(seconds_by_round); }

double Timing::speedup_over(const Timing& other) const {
  std::vector<double> ratios = other.seconds_by_round;
  for (std::size_t round = 0; round < ratios.size(); ++round) {
    ratios[round] /= seconds_by_round[round];
  }
  return median(ratios);
}

std::vector<Timing> compare(const std::vector<std::function<void()>>& contenders, int rounds) {
  const std::size_t count = contenders.size();
  std::vector<benchmark::IterationCount> calls(count);
  std::transform(contenders.begin(), contenders.end(), calls.begin(), calls_per_turn);

  std::vector<Timing> timings(count);
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < count; ++turn) {
      const std::size_t next = (round + turn) % count;  // nobody is always first
      if (count > 1) wait_for_idle_threads();
      timings[next].seconds_by_round.push_back(time_turn(contenders[next], calls[next]));
    }
  }
  return timings;
}

double seconds_taken(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace jitbench
