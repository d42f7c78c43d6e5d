#include "formats/reference/wide_rounding.hpp"

#include "formats/reference/interpreter.hpp"

namespace qj {

void WideRounding::round_weights(std::span<float> weights, Activations mode) const {
  add_and_subtract(weights, rotation);
  round_group(weights, mode);
}

void WideRounding::round_x(std::span<float> x, Activations mode) const {
  for (float& value : x) value *= x_factor();
  round_weights(x, mode);
}

}  // namespace qj
