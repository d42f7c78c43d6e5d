#include "dispatch/tuning/profile.hpp"

namespace qj {

Tuning Profile::tuning(const TuningTarget& target, const Cpu& cpu) const {
  const Tuning defaults = default_tuning(target.format, target.order, target.isa, target.mode, cpu);
  Tuning tuned = defaults;
  for (const ProfileKey& key : {target.shared_key(), target.own_key()}) {
    const auto entry = entries.find(key);
    if (entry == entries.end()) continue;
    for (const auto& [knob, value] : entry->second) tuned.*knob->member = value;
  }
  return tuned == defaults ? defaults : within_scratch_limit(tuned, target.format);
}

std::size_t Profile::count_values(Isa isa) const {
  std::size_t count = 0;
  for (const auto& [key, values] : entries) count += key.isa == vector_isa(isa) ? values.size() : 0;
  return count;
}

}  // namespace qj
