// What the C API's contexts and profiles have in common.
#pragma once

#include "dispatch/profile.hpp"
#include "runtime/api/boundary.hpp"

struct qj_profile {
  qj::Profile profile;
};

namespace qj {

inline bool is_isa(int isa) { return isa >= QJ_ISA_SCALAR && isa <= QJ_ISA_AVX512_VNNI; }

}  // namespace qj
