// One case of a benchmark: quantjit and its peers on the same product.
#pragma once

#include <cstdint>
#include <vector>

#include "io/settings.hpp"
#include "speed/peers/peer.hpp"
#include "speed/timing/result.hpp"

namespace jitbench {

struct Case {
  std::uint64_t m;
  Order order;
  Activations mode;
  quantjit::ContextOptions context;
};

struct Measurements {
  std::vector<Result> results;      // in each case quantjit's comes first
  std::uint64_t disagreements = 0;  // peers left out because their output was not quantjit's
};

struct Harness {
  int rounds;
  bool in_cache = false;
  std::vector<Peer> peers;
  bool against_defaults = false;  // also time quantjit without its profile, if it has one

  void measure(const AnyWeights& weights, const Case& timed, Measurements& measurements) const;
};

// Ends the command with an error if any peer was left out.
void require_agreement(std::uint64_t disagreements);

}  // namespace jitbench
