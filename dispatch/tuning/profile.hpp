// Knob values that were found to beat the defaults on one CPU.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "dispatch/tuning/tuning.hpp"

namespace qj {

struct ProfileKey {
  std::uint64_t content_hash;
  Isa isa;
  Activations mode;            // the one that really runs
  std::optional<Order> order;  // none for the knobs that hold for every order

  bool operator==(const ProfileKey&) const = default;
  bool operator<(const ProfileKey& other) const {
    return std::tie(content_hash, isa, mode, order) <
           std::tie(other.content_hash, other.isa, other.mode, other.order);
  }
};

// The kernels of one format that one Tuning governs.
struct TuningTarget {
  const Format& format;
  Order order;
  Isa isa;
  Activations mode;

  Activations served_mode() const {
    const bool lacks_it = mode == Activations::bf16 && !host_cpu().target(isa).has(kAvx512Bf16);
    return lacks_it ? Activations::f32 : format.effective(mode);
  }
  ProfileKey own_key() const {
    return {format.content_hash, vector_isa(isa), served_mode(), order};
  }
  ProfileKey shared_key() const {
    return {format.content_hash, vector_isa(isa), served_mode(), {}};
  }
  ProfileKey key_for(const Knob& knob) const {
    return knob.has(Knob::kEveryOrder) ? shared_key() : own_key();
  }
};

// Each value lies in its knob's range.
using KnobValues = std::map<const Knob*, int>;

struct Profile {
  std::map<ProfileKey, KnobValues> entries;
  std::vector<std::string> problems;  // what was set aside, and why

  // The defaults, overridden by this profile.
  Tuning tuning(const TuningTarget& target, const Cpu& cpu) const;
  std::size_t count_values(Isa isa) const;
};

}  // namespace qj
