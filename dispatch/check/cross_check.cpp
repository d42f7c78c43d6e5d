#include "dispatch/check/cross_check.hpp"

#include <algorithm>
#include <cstring>

#include "dispatch/check/guarded_buffers.hpp"
#include "dispatch/check/rotation_check.hpp"
#include "dispatch/check/tolerance.hpp"
#include "formats/arithmetic.hpp"
#include "formats/layout/repack.hpp"
#include "formats/reference/interpreter.hpp"

namespace qj {
namespace {

// For a whole number of quads. One sum would make each addition wait for the one before.
template <class T>
T dot(const T* a, const T* b, std::size_t count) {
  using Vector [[gnu::vector_size(16)]] = T;
  constexpr std::size_t kLanes = sizeof(Vector) / sizeof(T);
  const auto product = [&](std::size_t at) {
    Vector left;
    Vector right;
    std::memcpy(&left, a + at, sizeof left);
    std::memcpy(&right, b + at, sizeof right);
    return left * right;
  };
  Vector sums = {};
  std::size_t at = 0;
  for (; at + 4 * kLanes <= count; at += 4 * kLanes) {
    sums += (product(at) + product(at + kLanes)) +
            (product(at + 2 * kLanes) + product(at + 3 * kLanes));
  }
  for (; at < count; at += kLanes) sums += product(at);
  T total = 0;
  for (std::size_t lane = 0; lane < kLanes; ++lane) total += sums[lane];
  return total;
}

// Rows of whole units, as kernels should see them.
std::vector<float> prepare(const Matrix& weights, Activations mode, std::span<const float> x) {
  const Format& format = weights.format();
  if (!format.transform.stages.empty()) {
    std::vector<float> rotated(x.begin(), x.end());
    format.transform.rotate_activations(rotated);
    check_rotation(format.transform, x, rotated);
  }
  const std::size_t in = weights.stored.in;
  const std::size_t width = weights.stored.units * format.unit_weights;
  std::vector<float> prepared(x.size() / in * width);
  for (std::size_t row = 0; row < x.size() / in; ++row) {
    prepare_reference(format, mode, x.subspan(row * in, in),
                      std::span(prepared).subspan(row * width, width));
  }
  return prepared;
}

}  // namespace

CrossCheck::CrossCheck(const Matrix& weights, Activations mode, std::span<const float> x)
    : weights_(weights),
      x_(x),
      x_rows_(static_cast<std::int64_t>(x.size() / weights.stored.in)),
      expected_(checked_size(x_rows_, weights.rows)) {
  interpret(mode);
}

void CrossCheck::interpret(Activations mode) {
  std::vector<float> x_magnitudes = prepare(weights_, mode, x_);
  const std::vector<double> x(x_magnitudes.begin(), x_magnitudes.end());
  for (float& value : x_magnitudes) value = std::abs(value);

  Interpreter interpreter(weights_, mode);
  const std::uint64_t units = weights_.stored.units;
  std::vector<double> values(weights_.format().unit_weights);
  for (std::uint64_t output = 0; output < weights_.rows; ++output) {
    for (std::uint64_t unit = 0; unit < units; ++unit) {
      std::ranges::copy(interpreter.stored_values(output, unit), values.begin());
      const std::span<const float> magnitudes = interpreter.magnitudes();
      for (std::int64_t row = 0; row < x_rows_; ++row) {
        const std::size_t start = (row * units + unit) * values.size();
        Expected& expected = expected_[row * weights_.rows + output];
        expected.value += dot(values.data(), &x[start], values.size());
        expected.magnitude += dot(magnitudes.data(), &x_magnitudes[start], values.size());
      }
    }
  }
}

double CrossCheck::run(const Trial& trial, const Multiply& multiply) const {
  const std::uint64_t in = weights_.stored.in;
  const auto out = static_cast<std::int64_t>(weights_.rows);
  const Geometry dense(weights_.format(), trial.order, out, in);
  const Geometry geometry(weights_.format(), trial.order, out, in,
                          trial.order == Order::panel ? 0 : dense.stride + trial.padding);
  GuardedBuffers for_all;
  const std::span packed = for_all.output<std::uint8_t>("the packed weights", geometry.size);
  repack(weights_, geometry, {0, out}, packed.data());
  const Matrix matrix(geometry, for_all.input("the weights", packed).data());

  double worst = 0;
  for_parts({0, trial.rows != 0 ? trial.rows : x_rows_}, trial.batch, [&](Range rows) {
    rows.first = rows.last - trial.batch;  // a short last part overlaps the one before
    GuardedBuffers for_batch;
    const std::span y = for_batch.output<float>("y", rows.size() * out);
    multiply(matrix, for_batch.input("x", x_.subspan(rows.first * in, rows.size() * in)), y);
    for_all.require_intact();
    for_batch.require_intact();
    worst = std::max(worst, compare(rows, y));
  });
  return worst;
}

double CrossCheck::compare(Range rows, std::span<const float> y) const {
  const std::uint64_t out = weights_.rows;
  double worst = 0;
  for (std::size_t i = 0; i < y.size(); ++i) {
    const auto [value, magnitude] = expected_[rows.first * out + i];
    const double error = rounding_error(y[i], value, magnitude);
    if (error > kTolerance) {
      fail(Fault::internal,
           "it failed the cross-check: y[{}, {}] is {}, but the interpreter gives {}", i / out,
           i % out, y[i], static_cast<float>(value));
    }
    worst = std::max(worst, error);
  }
  return worst;
}

bool CrossCheck::is_conclusive() const {
  const auto is_finite = [](const Expected& expected) { return expected.magnitude <= FLT_MAX; };
  return 2 * std::ranges::count_if(expected_, is_finite) >= std::ssize(expected_);
}

}  // namespace qj
