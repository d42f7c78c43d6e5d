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

inline std::uint64_t checked_threads(std::uint64_t threads) {
  if (threads == 0) fail(Fault::argument, "0 threads can do no work; give at least 1");
  if (threads > kMaxThreads)
    fail(Fault::argument, "{} threads are too many; use at most {}", threads, kMaxThreads);
  return threads;
}

inline bool is_isa(int isa) { return isa >= QJ_ISA_SCALAR && isa <= QJ_ISA_AMX; }

inline Weights::Filler filler_of(qj_context* context) {
  return context != nullptr ? context->filler() : Weights::Filler();
}

}  // namespace qj
