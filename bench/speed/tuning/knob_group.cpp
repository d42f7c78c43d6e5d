#include "speed/tuning/knob_group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace jitbench {
namespace {

// In ratios, since sizes matter by factors.
double distance(const KnobValues& a, const KnobValues& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    sum += std::abs(std::log1p(a[i].value) - std::log1p(b[i].value));
  }
  return sum;
}

}  // namespace

std::vector<KnobGroup> KnobGroup::all() {
  std::vector<KnobGroup> groups;
  bool joins = false;
  for (const qj_knob_info& knob : quantjit::knobs()) {
    if (!joins) groups.emplace_back();
    groups.back().add(knob);
    joins = (knob.flags & QJ_KNOB_WITH_NEXT) != 0;
  }
  return groups;
}

void KnobGroup::add(const qj_knob_info& knob) {
  flags_ |= knob.flags;
  names_.push_back(knob.name);
  batches_.insert(knob.batches, knob.batches + knob.batch_count);
  std::vector<KnobValues> combinations;
  for (const KnobValues& earlier : untried_) {
    for (const std::int64_t value : std::span(knob.candidates, knob.candidate_count)) {
      combinations.emplace_back(earlier).push_back({knob.name, value});
    }
  }
  untried_ = combinations;
}

KnobValues KnobGroup::values_in(const Profile& profile, const TuningTarget& target) const {
  KnobValues values;
  for (const char* name : names_) values.push_back({name, profile.get(target, name)});
  return values;
}

std::optional<KnobValues> KnobGroup::take_candidate(const KnobValues& current) {
  const auto remove = [&](const KnobValues& tried) {
    std::erase_if(untried_, [&](const KnobValues& values) { return same(values, tried); });
  };
  remove(current);
  if (untried_.empty()) return {};
  KnobValues nearest = std::ranges::min(
      untried_, {}, [&](const KnobValues& values) { return distance(values, current); });
  remove(nearest);
  return nearest;
}

bool same(const KnobValues& a, const KnobValues& b) { return distance(a, b) == 0; }

std::string describe(const KnobValues& values) {
  std::string text;
  for (const auto& [name, value] : values) {
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, value);
  }
  return text;
}

}  // namespace jitbench
