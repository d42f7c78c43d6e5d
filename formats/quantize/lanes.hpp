// Four floats at a time. Compilers do not vectorize a sum or a maximum of floats by themselves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace qj::lanes {

inline constexpr std::size_t kCount = 4;
using Floats = float __attribute__((vector_size(kCount * sizeof(float))));
using Ints = int __attribute__((vector_size(kCount * sizeof(int))));
using Bits = unsigned __attribute__((vector_size(kCount * sizeof(unsigned))));

inline Floats load(const float* values) {
  Floats loaded;
  std::memcpy(&loaded, values, sizeof loaded);
  return loaded;
}

inline Floats all(float value) { return Floats{value, value, value, value}; }

// Both give `b` where either is NaN.
inline Floats min(Floats a, Floats b) { return a < b ? a : b; }
inline Floats max(Floats a, Floats b) { return a > b ? a : b; }

inline double total(Floats sums) { return (sums[0] + sums[2]) + (sums[1] + sums[3]); }

struct Extremes {
  float least;
  float most;
};

// Of one value or more.
inline Extremes extremes(const float* values, std::size_t count) {
  Floats least = all(values[0]);
  Floats most = least;
  const auto include = [&](Floats some) {
    least = min(least, some);
    most = max(most, some);
  };
  std::size_t i = 0;
  for (; i + kCount <= count; i += kCount) include(load(values + i));
  for (; i < count; ++i) include(all(values[i]));
  return {std::min({least[0], least[1], least[2], least[3]}),
          std::max({most[0], most[1], most[2], most[3]})};
}

}  // namespace qj::lanes
