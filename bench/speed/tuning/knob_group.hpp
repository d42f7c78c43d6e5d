#pragma once

#include <quantjit/tuning.hpp>

#include <optional>
#include <set>
#include <string>
#include <vector>

namespace jitbench {

using quantjit::KnobValues;
using quantjit::Profile;
using quantjit::TuningTarget;

// Knobs that are searched together, and the combinations of their candidates that are still
// untried.
class KnobGroup {
 public:
  static std::vector<KnobGroup> all();

  bool has(qj_knob_flag flag) const { return (flags_ & flag) != 0; }
  const std::set<std::uint64_t>& batches() const { return batches_; }
  KnobValues values_in(const Profile& profile, const TuningTarget& target) const;
  void offer(const KnobValues& candidate) { untried_.push_back(candidate); }
  // The untried combination nearest to `current`, where a win is likeliest.
  std::optional<KnobValues> take_candidate(const KnobValues& current);

 private:
  void add(const qj_knob_info& knob);

  std::uint64_t flags_ = 0;
  std::vector<const char*> names_;
  std::set<std::uint64_t> batches_;
  std::vector<KnobValues> untried_{KnobValues{}};
};

// For values of the same knobs.
bool same(const KnobValues& a, const KnobValues& b);
// "name=value name=value"
std::string describe(const KnobValues& values);

}  // namespace jitbench
