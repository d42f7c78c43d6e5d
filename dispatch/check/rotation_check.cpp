#include "dispatch/check/rotation_check.hpp"

#include <algorithm>
#include <numbers>
#include <numeric>
#include <vector>

#include "dispatch/check/tolerance.hpp"
#include "formats/error.hpp"
#include "formats/reference/sample.hpp"

namespace qj {
namespace {

// Sylvester's definition: H(a, b) = (Ha + Hb, Ha - Hb) / sqrt(2).
void sylvester(std::span<double> values) {
  const std::size_t half = values.size() / 2;
  if (half == 0) return;
  sylvester(values.first(half));
  sylvester(values.last(half));
  for (std::size_t i = 0; i < half; ++i) {
    const double a = values[i] * (std::numbers::sqrt2 / 2);
    const double b = values[half + i] * (std::numbers::sqrt2 / 2);
    values[i] = a + b;
    values[half + i] = a - b;
  }
}

// One group of random weights, as stored and as decoded.
struct Probe {
  explicit Probe(const Transform& transform) {
    Random random(1);
    for (int i = 0; i < transform.group(); ++i)
      stored.push_back(random.uniform(0.5F, 1) * (random.next() % 2 == 0 ? 1 : -1));
    decoded = stored;
    magnitudes.assign(stored.size(), 1);
    for (const TransformStage& stage : transform.stages) {
      for (std::size_t start = 0; start < stored.size(); start += stage.size()) {
        apply(stage, std::span(decoded).subspan(start, stage.size()),
              std::span(magnitudes).subspan(start, stage.size()));
      }
    }
  }

  static void apply(const TransformStage& stage, std::span<double> values,
                    std::span<double> magnitudes) {
    for (std::size_t i = 0; i < stage.diagonal.size(); ++i) {
      values[i] *= stage.diagonal[i];
      magnitudes[i] *= std::abs(stage.diagonal[i]);
    }
    if (stage.hadamard == 0) return;
    sylvester(values);
    const double squares =
        std::inner_product(magnitudes.begin(), magnitudes.end(), magnitudes.begin(), 0.0);
    std::ranges::fill(magnitudes, std::sqrt(squares / stage.hadamard));
  }

  std::vector<double> stored;
  std::vector<double> decoded;
  std::vector<double> magnitudes;  // what `decoded` would be if nothing cancelled by chance
};

}  // namespace

// The transpose is what makes x . decoded equal to rotated . stored.
void check_rotation(const Transform& transform, std::span<const float> x,
                    std::span<const float> rotated) {
  const Probe probe(transform);
  for (std::size_t start = 0; start < x.size(); start += probe.stored.size()) {
    double actual = 0;
    double expected = 0;
    double magnitude = 0;
    for (std::size_t i = 0; i < probe.stored.size(); ++i) {
      actual += rotated[start + i] * probe.stored[i];
      expected += x[start + i] * probe.decoded[i];
      magnitude += std::abs(x[start + i]) * probe.magnitudes[i];
    }
    if (rounding_error(actual, expected, magnitude) > kTolerance) {
      fail(Fault::internal,
           "it failed the cross-check: the rotation of x from element {} on does not match the "
           "format's transform",
           start);
    }
  }
}

}  // namespace qj
