// What each of the RowKernels means, in binary64.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <span>

#include "formats/layout/panel_layout.hpp"
#include "runtime/simd/row_kernels.hpp"

namespace qj {
namespace {
namespace reference {

void widen(FloatType type, const std::byte* x, float* y, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) y[i] = float_at(type, x, i);
}

void narrow(const float* x, FloatType type, std::byte* y, std::int64_t count) {
  if (type == FloatType::f32) return void(std::memmove(y, x, count * sizeof(float)));
  std::transform(x, x + count, reinterpret_cast<std::uint16_t*>(y),
                 type == FloatType::f16 ? float_to_half : float_to_bfloat);
}

void collect(const StripSums& sums, std::int64_t strips, float* y) {
  for (std::int64_t strip = 0; strip < strips; ++strip) {
    const auto [column, within] = std::div(strip, sums.column_strips);
    y = std::copy_n(sums.first + column * sums.column_step + within * sums.strip_step, kPanelRows,
                    y);
  }
}

void transpose(const float* x, std::int64_t rows, std::int64_t columns, float* y) {
  for (std::int64_t i = 0; i < rows * columns; ++i)
    std::memcpy(y + i % columns * rows + i / columns, x + i, sizeof(float));
}

float combined(Arithmetic how, float a, float b) {
  if (how == Arithmetic::add) return a + b;
  if (how == Arithmetic::subtract) return a - b;
  return how == Arithmetic::multiply ? a * b : a / b;
}

void combine(Arithmetic how, const float* a, const float* b, int b_step, float* y,
             std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) y[i] = combined(how, a[i], b[i * b_step]);
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double value_of(const Function& function, double x) {
  using std::numbers::pi;
  const auto [kind, a, b] = function;
  switch (kind) {
    case Function::affine: return a * x + b;
    case Function::clamp: return x > b ? b : x < a ? a : x;
    case Function::silu: return x * sigmoid(a * x);
    case Function::gelu: return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Function::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
    case Function::sigmoid: return sigmoid(x);
    case Function::tanh: return std::tanh(x);
    case Function::exp: return std::exp(x);
    case Function::softplus: return softplus(x);
    case Function::root: return std::sqrt(x);
    case Function::sin: return std::sin(x);
    case Function::cos: return std::cos(x);
  }
  return NAN;
}

void apply(const Function& function, const float* x, float* y, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) y[i] = static_cast<float>(value_of(function, x[i]));
}

float sum(const float* x, std::int64_t count) {
  return static_cast<float>(std::accumulate(x, x + count, 0.0));
}

void softmax(double factor, const float* x, float* y, std::int64_t count) {
  double largest = -HUGE_VAL;
  for (std::int64_t i = 0; i < count; ++i) largest = std::max(largest, factor * x[i]);
  double total = 0;
  for (std::int64_t i = 0; i < count; ++i) total += std::exp(factor * x[i] - largest);
  for (std::int64_t i = 0; i < count; ++i) y[i] = std::exp(factor * x[i] - largest) / total;
}

void normalize(Normalization how, float a, const float* x, float* y, std::int64_t count) {
  if (how == Normalization::softmax) return softmax(a, x, y, count);
  const double mean = how == Normalization::layer ? std::accumulate(x, x + count, 0.0) / count : 0;
  double squares = 0;
  for (std::int64_t i = 0; i < count; ++i) squares += (x[i] - mean) * (x[i] - mean);
  const double size = how == Normalization::l2 ? std::max<double>(std::sqrt(squares), a)
                                               : std::sqrt(squares / count + a);
  for (std::int64_t i = 0; i < count; ++i) y[i] = (x[i] - mean) / size;
}

void rotate(bool by_halves, const float* x, const float* cosines, const float* sines, float* y,
            std::int64_t pairs) {
  for (std::int64_t i = 0; i < pairs; ++i) {
    const std::int64_t first = by_halves ? i : 2 * i;
    const std::int64_t second = first + (by_halves ? pairs : 1);
    const double real = x[first];
    const double imaginary = x[second];
    y[first] = real * cosines[i] - imaginary * sines[i];
    y[second] = real * sines[i] + imaginary * cosines[i];
  }
}

// Calls step(token, row, that row of the state), and stores what it returns in y.
template <class Step>
void recur(const BlockOfState& block, Step step) {
  std::memmove(block.after, block.before, sizeof(float) * block.rows * block.width);
  for (std::int64_t token = 0; token < block.tokens; ++token) {
    for (int row = 0; row < block.rows; ++row)
      block.y[token][row] =
          step(token, row, std::span(block.after + row * block.width, block.width));
  }
}

double dot(std::span<const float> a, const float* b) {
  return std::inner_product(a.begin(), a.end(), b, 0.0, std::plus(), std::multiplies<double>());
}

void delta_rule(const Recurrence& call) {
  recur(call, [&](std::int64_t token, int row, std::span<float> state) {
    for (int i = 0; i < call.width; ++i)
      state[i] *= std::exp(double{call.gates[token][call.decays_by_column ? i : 0]});
    const double change =
        *call.strengths[token] * (call.x[token][row] - dot(state, call.keys[token]));
    for (int i = 0; i < call.width; ++i) state[i] += change * call.keys[token][i];
    return call.scale * dot(state, call.queries[token]);
  });
}

void scan(const Recurrence& call) {
  recur(call, [&](std::int64_t token, int row, std::span<float> state) {
    const int head = call.rows_are_heads ? row : 0;
    const double time = softplus(call.gates[token][head]);
    for (int i = 0; i < call.width; ++i) {
      const double rate = call.rates[call.decays_by_column ? head * call.width + i : 0];
      state[i] = std::exp(time * rate) * state[i] + time * call.x[token][row] * call.keys[token][i];
    }
    return dot(state, call.queries[token]);
  });
}

void convolve(const Convolution& call) {
  recur(call, [&](std::int64_t token, int row, std::span<float> latest) {
    const float* weights = call.weights + row * (call.width + 1);
    const float x = call.x[token][row];
    const double y = (call.bias != nullptr ? call.bias[row] : 0) + dot(latest, weights) +
                     double{x} * weights[call.width];
    *std::shift_left(latest.begin(), latest.end(), 1) = x;
    return call.has_silu ? y * sigmoid(y) : y;
  });
}

constexpr RowKernels kAll = {widen, narrow, collect,   combine,    apply, normalize,
                             sum,   rotate, transpose, delta_rule, scan,  convolve};

}  // namespace reference
}  // namespace

constinit const RowKernels kReferenceRows = reference::kAll;

}  // namespace qj
