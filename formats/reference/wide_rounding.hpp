// The wide modes. Both W and x are rotated along their rows, which spreads outliers, and then
// rounded to integers under one scale for each *span*. The last span of a row may be short.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>

#include "formats/descriptor/format.hpp"

namespace qj {

struct WideRounding {
  static constexpr int kLongestRotation = 32;

  explicit WideRounding(const Format& format)
      : rotation(std::gcd(format.unit_weights, kLongestRotation)),
        span_units(std::max(1, kLongestSpan / format.unit_weights)),
        span(span_units * format.unit_weights) {}

  // The rotation is Hadamard's, by sums and differences alone. x makes up for its growth.
  float x_factor() const { return 1.0F / static_cast<float>(rotation); }
  // These replace one span by what its codes stand for.
  void round_weights(std::span<float> weights, Activations mode) const;
  void round_x(std::span<float> x, Activations mode) const;

  int rotation;
  int span_units;
  int span;
};

}  // namespace qj
