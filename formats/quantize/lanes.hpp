// Compilers do not vectorize a sum of floats by themselves.
#pragma once

#include <cstddef>
#include <cstring>

namespace qj::lanes {

inline constexpr std::size_t kCount = 4;
using Floats = float __attribute__((vector_size(kCount * sizeof(float))));

inline Floats load(const float* values) {
  Floats loaded;
  std::memcpy(&loaded, values, sizeof loaded);
  return loaded;
}

inline double total(Floats sums) { return (sums[0] + sums[2]) + (sums[1] + sums[3]); }

}  // namespace qj::lanes
