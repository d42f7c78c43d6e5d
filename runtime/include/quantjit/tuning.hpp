// The C++20 face of tuning.h.
#pragma once

#include <quantjit/tuning.h>

#include <quantjit/quantjit.hpp>

namespace quantjit {

inline std::vector<qj_knob_info> knobs() {
  std::vector<qj_knob_info> all(qj_knob_count());
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i] = detail::query<qj_knob_info>(qj_knob_get_info, i);
  }
  return all;
}

struct TuningTarget {
  Format format;
  Order order;
  Isa isa;
  Activations activations;

  qj_tuning_target get() const {
    qj_tuning_target target = QJ_INIT(qj_tuning_target);
    target.format = format.handle();
    target.order = static_cast<qj_order>(order);
    target.isa = static_cast<qj_isa>(isa);
    target.activations = static_cast<qj_activations>(activations);
    return target;
  }
};

using KnobValues = std::vector<qj_knob_value>;

// Context context({.profile = Profile::load(path)});
class Profile {
 public:
  // The defaults.
  Profile() : Profile(detail::make(qj_profile_destroy, qj_profile_create)) {}
  explicit Profile(std::shared_ptr<const qj_profile> handle) : handle_(std::move(handle)) {}

  static Profile load(const std::filesystem::path& path) {
    return Profile(
        detail::make(qj_profile_destroy, qj_profile_load, detail::path_text(path).c_str()));
  }
  // Returns the notice of qj_profile_record.
  static std::string record(const std::filesystem::path& path, const TuningTarget& target,
                            const KnobValues& values) {
    const qj_tuning_target c_target = target.get();
    return detail::make(qj_string_destroy, qj_profile_record, detail::path_text(path).c_str(),
                        &c_target, values.data(), values.size())
        .get();
  }

  std::int64_t get(const TuningTarget& target, const std::string& knob) const {
    const qj_tuning_target c_target = target.get();
    std::int64_t value = 0;
    detail::check(qj_profile_get(handle(), &c_target, knob.c_str(), &value));
    return value;
  }
  Profile with(const TuningTarget& target, const KnobValues& values) const {
    const qj_tuning_target c_target = target.get();
    return Profile(detail::make(qj_profile_destroy, qj_profile_derive, handle(), &c_target,
                                values.data(), values.size()));
  }
  const qj_profile* handle() const { return handle_.get(); }
  operator std::shared_ptr<const qj_profile>() const { return handle_; }

 private:
  std::shared_ptr<const qj_profile> handle_;
};

}  // namespace quantjit
