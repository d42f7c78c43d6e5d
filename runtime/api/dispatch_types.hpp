// The C API's contexts and profiles.
#pragma once

#include "dispatch/tuning/profile.hpp"
#include "runtime/api/boundary.hpp"
#include "runtime/ops/context.hpp"

struct qj_context : qj::Context {
  using Context::Context;
};

struct qj_profile {
  qj::Profile profile;
};

namespace qj {

inline bool is_isa(int isa) { return isa >= QJ_ISA_SCALAR && isa <= QJ_ISA_AVX512_VNNI; }

}  // namespace qj
