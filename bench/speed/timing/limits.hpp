// The most that this machine can do, measured: the roofs of a roofline.
#pragma once

#include <cstdint>

#include "io/settings.hpp"

namespace jitbench {

struct Limits {
  double read_gb_per_second = 0;
  // A multiply-add counts as two operations. Both are 0 for Isa::scalar.
  double fma_gflops = 0;
  double integer_dot_gops = 0;
};

// `isa` is that of a context, so never Isa::best.
Limits measure_limits(Isa isa, std::uint64_t threads);

}  // namespace jitbench
