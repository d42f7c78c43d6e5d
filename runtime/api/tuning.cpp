#include <quantjit/tuning.h>

#include "dispatch/tuning/auto_mode.hpp"
#include "dispatch/tuning/profile_file.hpp"
#include "runtime/api/dispatch_types.hpp"
#include "runtime/api/numbered.hpp"

using namespace qj;

namespace {

TuningTarget read_target(const qj_tuning_target* given) {
  const qj_tuning_target target = read_struct(given, "target");
  const int isa = enum_value(target.isa);
  if (!is_isa(isa) || isa == QJ_ISA_SCALAR || !host_cpu().runs(static_cast<Isa>(isa))) {
    fail(Fault::argument,
         "qj_isa {} has no kernels to tune on this CPU; give that of a context that emits them",
         isa);
  }
  const Format& format = *required(target.format, "format").format;
  // `auto` stands for the mode of its largest batches.
  const Activations wanted = to_activations(enum_value(target.activations));
  const auto best = static_cast<Isa>(isa);
  return {
      format, to_order(enum_value(target.order)), best,
      amx_mode(wanted, format, best).value_or(resolve_mode(wanted, format, best, {UINT64_MAX}))};
}

const Knob& knob_called(const char* name) {
  const Knob* knob = find_knob(&required(name, "name"));
  if (knob == nullptr) {
    fail(Fault::not_found, "there is no knob '{}'; qj_knob_get_info lists them", name);
  }
  return *knob;
}

KnobValues read_values(const qj_knob_value* given, std::uint64_t count) {
  KnobValues values;
  for (const auto& [name, value] : required_span(given, count, "values")) {
    const Knob& knob = knob_called(name);
    if (value < knob.least || value > knob.most) {
      fail(Fault::argument, "{} must be from {} to {}, not {}", name, knob.least, knob.most, value);
    }
    values[&knob] = static_cast<int>(value);
  }
  return values;
}

}  // namespace

qj_status qj_profile_create(qj_profile** profile) {
  return create(profile, [] { return qj_profile{}; });
}

qj_status qj_profile_load(const char* path, qj_profile** profile) {
  return create(profile,
                [&] { return qj_profile{load_profile(&required(path, "path"), host_cpu())}; });
}

void qj_profile_destroy(qj_profile* profile) { delete profile; }

uint64_t qj_knob_count() { return knobs().size(); }

qj_status qj_knob_get_info(uint64_t index, qj_knob_info* info) {
  return guarded([&] {
    const Knob& knob = numbered(knobs(), index, "knob");
    write_struct(info, {.name = knob.name,
                        .flags = knob.flags,
                        .least = knob.least,
                        .most = knob.most,
                        .candidates = std::data(knob.candidates),
                        .candidate_count = knob.candidates.size(),
                        .batches = std::data(knob.batches),
                        .batch_count = knob.batches.size()});
  });
}

qj_status qj_profile_get(const qj_profile* profile, const qj_tuning_target* target,
                         const char* name, int64_t* value) {
  return guarded([&] {
    const Tuning tuning =
        required(profile, "profile").profile.tuning(read_target(target), host_cpu());
    required(value, "value") = tuning.*knob_called(name).member;
  });
}

qj_status qj_profile_derive(const qj_profile* profile, const qj_tuning_target* target,
                            const qj_knob_value* values, uint64_t count, qj_profile** derived) {
  return create(derived, [&] {
    qj_profile copy = required(profile, "profile");
    const TuningTarget read = read_target(target);
    for (const auto& [knob, value] : read_values(values, count)) {
      copy.profile.entries[read.key_for(*knob)][knob] = value;
    }
    return copy;
  });
}

qj_status qj_profile_record(const char* path, const qj_tuning_target* target,
                            const qj_knob_value* values, uint64_t count, char** notice) {
  return create_string(notice, [&] {
    return record_in_profile(&required(path, "path"), host_cpu(), read_target(target),
                             read_values(values, count));
  });
}
