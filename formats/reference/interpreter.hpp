// The scalar meaning of a descriptor, which every kernel is checked against.
#pragma once

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <memory_resource>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "formats/layout/matrix.hpp"

namespace qj {

class Interpreter {
 public:
  // What kernels round is rounded here too: a codebook in i8 mode, and every weight in bf16
  // and the wide modes.
  explicit Interpreter(const Matrix& matrix, Activations mode = Activations::f32,
                       std::pmr::memory_resource* memory = std::pmr::get_default_resource());

  float get(std::uint64_t row, std::uint64_t index);
  void dequantize_row(std::uint64_t row, float* values);

  // One unit's weights before the transform, valid until the next call.
  std::span<float> stored_values(std::uint64_t row, std::uint64_t unit);
  // For that unit, its value with every term made positive: the scale of its rounding errors.
  std::span<const float> magnitudes();

  // y[m * y_stride] = prepared row m . weight row, summed in double precision.
  void multiply_row(std::uint64_t row, const float* prepared, std::uint64_t m, float* y,
                    std::uint64_t y_stride);

 private:
  std::span<float> evaluate(std::uint64_t row, std::uint64_t unit);
  void round_span(std::uint64_t row, std::uint64_t first_unit);
  void decode_field(int index, float* values) const;
  float* node_values(int node) { return &values_[node * format_.unit_weights]; }

  Matrix matrix_;
  const Format& format_;
  Activations mode_;
  std::pmr::vector<std::uint8_t> header_;
  std::pmr::vector<std::uint8_t> unit_;
  std::pmr::vector<float> values_;  // by node, then weight
  std::vector<double> sums_;
  // The latest span of a wide mode, and its row and first unit.
  std::vector<float> span_;
  std::optional<std::pair<std::uint64_t, std::uint64_t>> span_start_;
};

// A row of x as every kernel sees it: padded with zeros to fill `prepared`, which holds whole
// units, rotated, and rounded as the mode says.
void prepare_reference(const Format& format, Activations mode, std::span<const float> x,
                       std::span<float> prepared);

// Replaces values that share a scale by what their codes stand for.
void round_group(std::span<float> group, Activations mode);

// Outside 1 / this and this, a kernel may scale a group of x by a power of two, to keep sums in
// range.
inline constexpr float kLargestUnscaledX = 0x1p48F;

// i16 rounds what i8 leaves over to a second digit, with so many steps to each of the first.
inline constexpr float kDigitSteps = 254;

// i8 rounding: code = rint(x * inverse), and x is taken as code * scale.
struct ActivationScale {
  // Below this the inverse would overflow.
  static constexpr float floor(float steps) { return steps * FLT_MIN; }

  ActivationScale(float largest_magnitude, float steps) {
    const float largest = std::max(largest_magnitude, floor(steps));
    const bool finite = std::isfinite(largest_magnitude);
    scale = finite ? largest / steps : NAN;
    inverse = finite ? steps / largest : 0;
  }
  float scale;  // NaN if the group holds a NaN or an infinity
  float inverse;
};

}  // namespace qj
