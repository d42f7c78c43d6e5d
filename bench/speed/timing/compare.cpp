#include "speed/timing/compare.hpp"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>
#include <thread>

#include "io/terminal.hpp"

namespace jitbench {
namespace {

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

// Doubles the calls until they take long enough to tell.
std::int64_t calls_per_turn(const std::function<void()>& call, double seconds_per_turn) {
  for (std::int64_t calls = 1;; calls *= 2) {
    const double seconds = seconds_per_call(call, calls);
    if (calls * seconds >= seconds_per_turn / 4) return std::ceil(seconds_per_turn / seconds);
  }
}

}  // namespace

double seconds_per_call(const std::function<void()>& call, std::int64_t calls) {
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

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

double Timing::median_seconds() const { return median(seconds_by_round); }

double Timing::speedup_over(const Timing& other) const {
  std::vector<double> ratios = other.seconds_by_round;
  for (std::size_t round = 0; round < ratios.size(); ++round) {
    ratios[round] /= seconds_by_round[round];
  }
  return median(ratios);
}

int Timing::rounds_won(const Timing& other) const {
  return std::inner_product(seconds_by_round.begin(), seconds_by_round.end(),
                            other.seconds_by_round.begin(), 0, std::plus{}, std::less{});
}

std::vector<Timing> compare(const std::vector<std::function<void()>>& contenders, int rounds,
                            const Pace& pace) {
  const std::size_t count = contenders.size();
  std::vector<std::int64_t> calls(count);
  for (std::size_t i = 0; i < count; ++i)
    calls[i] = calls_per_turn(contenders[i], pace.seconds_per_turn);

  std::vector<Timing> timings(count);
  for (int round = 0; round < rounds && Clock::now() < pace.deadline; ++round) {
    for (std::size_t turn = 0; turn < count; ++turn) {
      const std::size_t next = (round + turn) % count;  // nobody is always first
      if (count > 1 && pace.has_thread_pools) wait_for_idle_threads();
      timings[next].seconds_by_round.push_back(seconds_per_call(contenders[next], calls[next]));
    }
  }
  return timings;
}

}  // namespace jitbench
