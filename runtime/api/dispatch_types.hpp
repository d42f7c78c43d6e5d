// What the C API's contexts and profiles have in common.
#pragma once

#include "dispatch/profile.hpp"
#include "runtime/api/boundary.hpp"

struct qj_profile {
  qj::Profile profile;
};

namespace qj {

inline bool is_isa(int isa) { return isa >= QJ_ISA_SCALAR && isa <= QJ_ISA_AVX512_VNNI; }

inline Activations to_mode(int mode) {
  if (mode != QJ_ACTIVATIONS_F32 && mode != QJ_ACTIVATIONS_I8) {
    fail(Fault::argument, "{} is no activation mode; use QJ_ACTIVATIONS_F32 or QJ_ACTIVATIONS_I8",
         mode);
  }
  return static_cast<Activations>(mode);
}

}  // namespace qj
