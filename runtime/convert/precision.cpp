#include "runtime/convert/precision.hpp"

#include <cmath>
#include <numbers>
#include <random>

#include "formats/arithmetic.hpp"
#include "formats/quantize/quantizer.hpp"
#include "formats/reference/interpreter.hpp"

namespace qj {
namespace {

constexpr int kSampleWeights = 2048;
constexpr float kSampleLimit = 4;  // standard deviations
// The least standard deviation that is usual among a model's matrices.
constexpr float kSmallDeviation = 0x1p-9F;
constexpr double kTolerableGrowth = 1.5;

// Not std::normal_distribution, whose numbers differ between standard libraries.
std::vector<float> gaussian_sample(std::size_t count) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a plan must be repeatable
  const auto uniform = [&] { return (static_cast<double>(random()) + 1) * 0x1p-32; };
  std::vector<float> values(count);
  for (float& value : values) {
    const double radius = std::sqrt(-2 * std::log(uniform()));
    const auto drawn = static_cast<float>(radius * std::cos(2 * std::numbers::pi * uniform()));
    value = std::clamp(drawn, -kSampleLimit, kSampleLimit);
  }
  return values;
}

Geometry one_row(const Format& format) {
  return {format, Order::row_major, 1,
          static_cast<std::uint64_t>(round_up(kSampleWeights, format.in_multiple))};
}

double error_at(const Format& format, float deviation) {
  const Geometry row = one_row(format);
  std::vector<float> values = gaussian_sample(row.in);
  for (float& value : values) value *= deviation;
  std::vector<std::uint8_t> bytes(row.size);
  Quantizer(row).quantize(values.data(), {}, false, {0, 1}, bytes.data());
  std::vector<float> decoded(row.in);
  const Matrix matrix(row, bytes.data());
  Interpreter(matrix).dequantize_row(0, decoded.data());
  double squares = 0;
  for (std::size_t i = 0; i < row.in; ++i)
    squares += std::pow((double{decoded[i]} - values[i]) / deviation, 2);
  return squares / static_cast<double>(row.in);
}

}  // namespace

Precision precision_of(const Format& format) {
  const double small = error_at(format, kSmallDeviation);
  const double fitted = error_at(format, std::min(1 / factor_for(format, kSampleLimit), 1.0F));
  return {std::min(small, fitted), small > kTolerableGrowth * fitted};
}

float factor_for(const Format& format, float largest) {
  const Interval range = Quantizer(one_row(format)).range();
  // A transform can gather a whole group's length into one value.
  const double needed = largest * std::sqrt(format.transform.group()) / range.magnitude();
  if (!std::isnormal(static_cast<float>(needed))) return 1;
  return static_cast<float>(std::exp2(std::ceil(std::log2(needed))));
}

}  // namespace qj
