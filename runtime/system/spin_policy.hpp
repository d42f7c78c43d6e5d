// Whether a pool's workers spin between runs. That saves waking them, but if other work holds their
// CPUs, it makes each run wait for a whole time slice.
#pragma once

#include <chrono>

namespace qj {

class SpinPolicy {
 public:
  using Clock = std::chrono::steady_clock;

  bool spins(Clock::time_point now) const { return now >= spin_after_; }
  void never_spin() { spin_after_ = Clock::time_point::max(); }

  // A run ends only when every worker has looked in, so a late end means that one lacked a CPU. So
  // may one that has just woken, which is why only a streak counts.
  void observe(Clock::time_point last_task_end, Clock::time_point run_end) {
    stalls_ = spins(run_end) && run_end - last_task_end > kStall ? stalls_ + 1 : 0;
    if (stalls_ >= kStreak) spin_after_ = run_end + kPause;
  }

 private:
  static constexpr std::chrono::milliseconds kStall{1};
  static constexpr std::chrono::milliseconds kPause{500};
  static constexpr int kStreak = 4;

  Clock::time_point spin_after_;
  int stalls_ = 0;
};

}  // namespace qj
