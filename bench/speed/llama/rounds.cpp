#include "speed/llama/rounds.hpp"

#include <fmt/ranges.h>

#include <stdexcept>

#include "io/progress.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

constexpr double kClearLead = 1.1;

// Whether it stays in the race.
bool take_turn(Runner& runner, int round, int rounds) {
  const std::string activity = fmt::format("round {} of {}, {}", round, rounds, runner.name());
  note(activity);
  const Progress progress(activity);
  try {
    const SecondsAToken results = runner.program.measure(runner.setting);
    for (std::size_t test = 0; test < results.size(); ++test) {
      if (const auto seconds = results[test])
        runner.timings[test].seconds_by_round.push_back(*seconds);
    }
    return true;
  } catch (const std::runtime_error& error) {
    if (runner.side != Side::peer) throw;
    note(fmt::format("{} is left out: {}", runner.name(), error.what()));
    return false;
  }
}

}  // namespace

std::string name_of(Side side) {
  constexpr std::array kNames{"quantjit", "stock", "peer"};
  return kNames.at(static_cast<std::size_t>(side));
}

std::string Runner::name() const {
  return fmt::format("{}{}{}", name_of(side), setting.empty() ? "" : " ", fmt::join(setting, " "));
}

void Rounds::enter(Side side, const LlamaBench& program) {
  for (const Arguments& setting : program.settings())
    runners_.push_back({side, program, setting, {}});
}

void Rounds::run(int rounds) {
  for (int round = 1; round <= rounds; ++round) {
    std::vector<Runner> finishers;
    for (Runner& runner : runners_) {
      if (take_turn(runner, round, rounds)) finishers.push_back(runner);
    }
    runners_ = finishers;
    if (round == 1 && rounds > 1) {
      std::erase_if(finishers, [&](const Runner& runner) {
        const bool loses = clearly_loses(runner);
        if (loses) note(runner.name() + " is dropped: it clearly lost every test");
        return loses;
      });
    }
    runners_.assign(finishers.rbegin(), finishers.rend());  // so that a steady drift cancels
  }
}

const Runner* Rounds::fastest(Side side, std::size_t test) const {
  const Runner* best = nullptr;
  for (const Runner& runner : runners_) {
    const Timing& timing = runner.timings[test];
    if (runner.side != side || timing.seconds_by_round.empty()) continue;
    if (best == nullptr || timing.speedup_over(best->timings[test]) > 1) best = &runner;
  }
  return best;
}

bool Rounds::clearly_loses(const Runner& runner) const {
  for (std::size_t test = 0; test < kLlamaTests.size(); ++test) {
    const Runner* best = fastest(runner.side, test);
    if (best != nullptr && best->timings[test].speedup_over(runner.timings[test]) < kClearLead)
      return false;
  }
  return true;
}

}  // namespace jitbench
