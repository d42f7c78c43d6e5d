// What the checks of attention's steps share.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "dispatch/check/guarded_buffers.hpp"
#include "dispatch/check/tolerance.hpp"
#include "dispatch/kernels/attention_kernel.hpp"
#include "formats/arithmetic.hpp"
#include "formats/reference/demanding_sample.hpp"
#include "formats/reference/interpreter.hpp"
#include "formats/reference/sample.hpp"

namespace qj {

// Rows differ in magnitude, so a longer sum would hide the small ones.
inline constexpr std::int64_t kPositionsAtOnce = 3;
inline constexpr std::int64_t kLeastPositions = kPanelRows * kPositionsAtOnce;
inline constexpr std::int64_t kMostSampledValues = 1 << 18;

inline void require_close(const char* what, double actual, double expected, double magnitude) {
  if (rounding_error(actual, expected, magnitude) > kTolerance) {
    fail(Fault::internal, "it failed the cross-check: {} is {}, but should be {}", what, actual,
         expected);
  }
}

inline void require_equal(const char* what, float actual, float expected) {
  if (actual != expected) require_close(what, actual, expected, 0);
}

inline std::vector<float> uniform_floats(Random& random, std::size_t count, float low, float high) {
  std::vector<float> values(count);
  for (float& value : values) value = random.uniform(low, high);
  return values;
}

template <class T>
std::span<T> writable_copy(GuardedBuffers& buffers, const char* name,
                           const std::vector<T>& values) {
  const std::span<T> copy = buffers.output<T>(name, values.size());
  std::ranges::copy(values, copy.begin());
  return copy;
}

// `scaled` is the dot product times ScoreSettings::scale.
inline double score_by_definition(const AttentionVariant& variant, double scaled, double cap,
                                  double bias) {
  if (!variant.biased) bias = 0;
  if (std::isinf(bias)) return bias;
  return (variant.capped ? cap * std::tanh(scaled) : scaled) + bias;
}

// Rows of a cache, as stored and as the interpreter reads them.
class SampledValues {
 public:
  SampledValues(GuardedBuffers& buffers, const Format& format, int width)
      : positions(round_up(
            std::clamp<std::int64_t>(DemandingWeights::rows_needed(format, Activations::f32, width),
                                     kLeastPositions, kMostSampledValues / width),
            kLeastPositions)) {
    const DemandingWeights sample(format, Activations::f32, positions, width);
    const Matrix matrix = sample.matrix();
    stored = {buffers.input("the cache", std::span(matrix.data, matrix.stored.size)).data(),
              static_cast<std::int64_t>(matrix.stored.stride)};
    zeros.resize(positions * ceil_div<std::int64_t>(stored.step, kLineBytes));
    Interpreter interpreter(matrix);
    for (std::int64_t position = 0; position < positions; ++position) {
      for (std::uint64_t unit = 0; unit < matrix.stored.units; ++unit) {
        const std::span values = interpreter.stored_values(position, unit);
        decoded.insert(decoded.end(), values.begin(), values.end());
      }
      decoded.resize((position + 1) * width);
    }
  }
  // Rows of floats, with zeros up to `stride` of them. Some have an outlier, and one is zero.
  SampledValues(GuardedBuffers& buffers, int width, int stride) : positions(kLeastPositions) {
    Random random(width);
    std::vector<float> padded(positions * stride);
    for (int position = 0; position < positions; ++position) {
      const auto most = static_cast<float>(position);
      std::vector row = uniform_floats(random, width, -most, most);
      if (position % 3 == 0) row[random.next() % width] *= 50;
      std::ranges::copy(row, &padded[position * stride]);
      decoded.insert(decoded.end(), row.begin(), row.end());
    }
    stored = StoredRows::of(buffers.input("the rows", std::span(padded)).data());
    stored.step = 4 * stride;
  }

  PrefetchList nothing_ahead() const { return {0, zeros.data()}; }

  std::int64_t positions;
  StoredRows stored;
  std::vector<float> decoded;
  std::vector<std::int64_t> zeros;
};

// For the steps of word_plan.hpp.
void check_word_step(GuardedBuffers& buffers, const Format* format, Target target,
                     const AttentionKernel& kernel);

}  // namespace qj
