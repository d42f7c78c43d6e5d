// Programs that take turns on one model.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "speed/llama/llama_bench.hpp"
#include "speed/timing/compare.hpp"

namespace jitbench {

enum class Side { quantjit, stock, peer };
inline constexpr std::array kAllSides{Side::quantjit, Side::stock, Side::peer};
std::string name_of(Side side);

// A side at one of its settings.
struct Runner {
  Side side;
  LlamaBench program;
  Arguments setting;
  std::array<Timing, kLlamaTests.size()> timings;  // of a token; empty for a test that it lacks

  std::string name() const;
};

class Rounds {
 public:
  void enter(Side side, const LlamaBench& program);
  // Drops, with a note, a peer that fails and a setting that clearly loses the first round.
  void run(int rounds);
  // Null if the side has no result in that test.
  const Runner* fastest(Side side, std::size_t test) const;

 private:
  bool clearly_loses(const Runner& runner) const;

  std::vector<Runner> runners_;
};

}  // namespace jitbench
