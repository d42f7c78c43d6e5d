// What each of the RowKernels means, in binary64.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>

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

double value_of(const Function& function, double x) {
  using std::numbers::pi;
  const auto [kind, a, b] = function;
  switch (kind) {
    case Function::affine:
      return a * x + b;
    case Function::clamp:
      return x > b ? b : x < a ? a : x;
    case Function::silu:
      return x * sigmoid(a * x);
    case Function::gelu:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Function::gelu_tanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
  }
  return NAN;
}

void apply(const Function& function, const float* x, float* y, std::int64_t count) {
  for (std::int64_t i = 0; i < count; ++i) y[i] = static_cast<float>(value_of(function, x[i]));
}

constexpr RowKernels kAll = {widen, narrow, collect, combine, apply};

}  // namespace reference
}  // namespace

constinit const RowKernels kReferenceRows = reference::kAll;

}  // namespace qj
