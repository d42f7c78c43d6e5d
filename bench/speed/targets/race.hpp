// Several ways to run quantjit, its peers and the machine's limits, timed in the same rounds.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "speed/peers/peer.hpp"
#include "speed/timing/compare.hpp"
#include "speed/timing/limits.hpp"

namespace jitbench {

class Race {
 public:
  using Lane = std::size_t;
  using Lanes = std::vector<Lane>;

  Race(std::uint64_t threads, bool in_cache) : threads_(threads), in_cache_(in_cache) {}

  Lane add(const AnyWeights& weights, std::uint64_t m, Order order, Activations mode,
           Isa isa = Isa::best);
  // Leaves out, notes and counts a peer whose result is not that of `ours`.
  Lanes add_peers(const std::vector<Peer>& peers, Lane ours, std::uint64_t& disagreements);
  Lane add(LimitLoop loop);
  Lanes select(const Lanes& peers, const std::function<bool(const Method&)>& wanted) const;

  // Returns the rivals that may be the fastest, judging by their first call. The others do not run.
  Lanes withdraw_hopeless(Lanes rivals);

  void run(int rounds);

  double seconds(Lane lane) const { return timings_[lane].median_seconds(); }
  // Operations a second, or bytes against a read loop, relative to the fastest of the rivals.
  std::optional<double> ratio(Lane lane, const Lanes& rivals) const;

 private:
  struct Entrant {
    std::vector<float> x;
    std::optional<Workload> workload;
    std::unique_ptr<Contender> contender;
    std::function<void()> call;
    double first_seconds = 0;
    double operations = 0;
    double bytes = 0;
  };

  Lane enter(Entrant entrant, const Workload& workload);

  std::uint64_t threads_;
  bool in_cache_;
  std::vector<Entrant> entrants_;
  std::vector<Timing> timings_;
};

}  // namespace jitbench
