#include "speed/targets/race.hpp"

#include <algorithm>
#include <cmath>

#include "io/random_operands.hpp"
#include "speed/timing/quantjit_contender.hpp"

namespace jitbench {
namespace {

// No round starts after this.
constexpr std::chrono::seconds kLongestRace(12);
// Well beyond the drift of a noisy machine.
constexpr double kHopeless = 2.5;

}  // namespace

Race::Lane Race::enter(Entrant entrant, const Workload& workload) {
  entrant.call = [&contender = *entrant.contender] { contender.run(); };
  entrant.first_seconds = seconds_taken(entrant.call);
  entrant.operations = 2.0 * workload.m * workload.weights.out() * workload.weights.in();
  entrant.bytes = entrant.contender->method().weight_bytes;
  entrants_.push_back(std::move(entrant));
  return entrants_.size() - 1;
}

Race::Lane Race::add(const AnyWeights& weights, std::uint64_t m, Order order, Activations mode,
                     Isa isa) {
  Entrant entrant{.x = random_activations(m, weights.in())};
  const Workload workload{weights, m, entrant.x, threads_, in_cache_};
  entrant.workload = workload;
  auto contender = std::make_unique<QuantjitContender>(
      workload, Context({.isa = isa, .threads = threads_}), order, mode);
  note_if_interpreted(contender->kernel(), isa);
  entrant.contender = std::move(contender);
  return enter(std::move(entrant), workload);
}

Race::Lanes Race::add_peers(const std::vector<Peer>& peers, Lane ours,
                            std::uint64_t& disagreements) {
  const Workload workload = *entrants_[ours].workload;
  std::vector<std::unique_ptr<Contender>> contenders;
  for (const Peer& peer : peers) peer.add_contenders(workload, contenders);
  Lanes lanes;
  for (std::unique_ptr<Contender>& contender : contenders) {
    lanes.push_back(enter({.contender = std::move(contender)}, workload));
    if (!tolerable_difference(*entrants_.back().contender, *entrants_[ours].contender, workload)) {
      ++disagreements;
      lanes.pop_back();
      entrants_.pop_back();
    }
  }
  return lanes;
}

Race::Lane Race::add(LimitLoop loop) {
  entrants_.push_back(
      {.call = std::move(loop.run), .operations = loop.operations, .bytes = loop.bytes});
  return entrants_.size() - 1;
}

Race::Lanes Race::select(const Lanes& peers,
                         const std::function<bool(const Method&)>& wanted) const {
  Lanes selected = peers;
  std::erase_if(selected, [&](Lane lane) { return !wanted(entrants_[lane].contender->method()); });
  return selected;
}

void Race::run(int rounds) {
  Lanes running;
  std::vector<std::function<void()>> calls;
  Pace pace = {.has_thread_pools = threads_ > 1, .deadline = Clock::now() + kLongestRace};
  for (Lane lane = 0; lane < entrants_.size(); ++lane) {
    if (!entrants_[lane].call) continue;
    running.push_back(lane);
    calls.push_back(entrants_[lane].call);
    pace.warm_seconds.push_back(entrants_[lane].first_seconds);
  }
  const std::vector<Timing> timings = compare(calls, rounds, pace);
  timings_.resize(entrants_.size());
  for (std::size_t i = 0; i < running.size(); ++i) timings_[running[i]] = timings[i];
}

Race::Lanes Race::withdraw_hopeless(Lanes rivals) {
  double least = HUGE_VAL;
  for (const Lane lane : rivals) least = std::min(least, entrants_[lane].first_seconds);
  std::erase_if(rivals, [&](Lane lane) {
    const bool hopeless = entrants_[lane].first_seconds > kHopeless * least;
    if (hopeless) entrants_[lane] = {};
    return hopeless;
  });
  return rivals;
}

std::optional<double> Race::ratio(Lane lane, const Lanes& rivals) const {
  std::optional<double> least;
  for (const Lane rival : rivals) {
    const auto amount = entrants_[rival].operations != 0 ? &Entrant::operations : &Entrant::bytes;
    const double ratio = timings_[lane].speedup_over(timings_[rival]) * entrants_[lane].*amount /
                         entrants_[rival].*amount;
    least = std::min(least.value_or(HUGE_VAL), ratio);
  }
  return least;
}

}  // namespace jitbench
