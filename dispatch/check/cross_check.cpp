#include "dispatch/check/cross_check.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "formats/error.hpp"
#include "formats/reference/interpreter.hpp"
#include "formats/reference/sample.hpp"
#include "jit/lower/activation_packer.hpp"

namespace qj {
namespace {

// Relative to the sum of magnitudes. One wrong weight in the sample is a hundred times more.
constexpr double kTolerance = 4e-6;
constexpr int kUnits = 2;
constexpr int kGuardFloats = 64;

// Two strips and two units take every loop round, with an odd stride where the order has one.
Geometry sample_geometry(const Format& format, Order order, int strips) {
  const Geometry dense(format, order, strips * kPanelRows, kUnits * format.unit_weights);
  return {format, order, dense.rows, dense.in, order == Order::panel ? 0 : dense.stride + 3};
}

void run(const Kernel& kernel, const Patch& patch, const std::uint8_t* activations, float* sums) {
  if (!kernel.variant.batched()) return kernel.multiply(patch, activations, sums, 0);
  const int stride = kUnits * kernel.expanded_unit_bytes;
  std::vector<std::uint8_t> expanded(patch.strips * stride);
  const std::vector<std::int64_t> offsets(kUnits * kernel.unit_prefetches);
  kernel.expand(patch, expanded.data(), stride);
  for (int strip = 0; strip < patch.strips; strip += kernel.variant.tile_strips) {
    kernel.multiply_expanded(&expanded[strip * stride], stride, kUnits, activations,
                             sums + strip * kernel.variant.rows * kPanelRows, {0, offsets.data()});
  }
}

struct Expected {
  double value = 0;
  double magnitude = 0;
};

// By activation row.
std::vector<Expected> interpret(Interpreter& interpreter, int row, const std::vector<float>& x,
                                int rows) {
  std::vector<Expected> expected(rows);
  for (int unit = 0; unit < kUnits; ++unit) {
    const auto add = [&](std::span<const float> weights, double Expected::*sum, auto of) {
      for (int m = 0; m < rows; ++m) {
        const float* values = &x[(m * kUnits + unit) * weights.size()];
        double total = 0;
        for (std::size_t k = 0; k < weights.size(); ++k)
          total += double{weights[k]} * of(values[k]);
        expected[m].*sum += total;
      }
    };
    add(interpreter.stored_values(row, unit), &Expected::value, [](float v) { return v; });
    add(interpreter.magnitudes(), &Expected::magnitude, [](float v) { return std::abs(v); });
  }
  return expected;
}

}  // namespace

void cross_check(const Format& format, Order order, const Kernel& kernel) {
  const int rows = kernel.variant.rows;
  const int strips = std::max(2, kernel.variant.tile_strips);
  const Geometry geometry = sample_geometry(format, order, strips);
  std::vector<std::uint8_t> weights(geometry.size);
  fill_with_samples(geometry, format.content_hash, weights.data());

  Random random(rows);
  std::vector<float> x(geometry.in);
  std::vector<float> reference_x(rows * x.size());
  std::vector<std::uint8_t> packed_x(rows * kernel.plan.bytes(x.size()));
  for (int m = 0; m < rows; ++m) {
    for (float& value : x) value = random.uniform(-1, 1);
    prepare_reference(format, kernel.plan.mode, x,
                      std::span(reference_x).subspan(m * x.size(), x.size()));
    pack_activations(format, kernel.plan, x, m, rows, packed_x.data());
  }

  // A second run must add to the sums of the first, and neither may write beside them.
  std::vector<float> guarded(2 * kGuardFloats + rows * geometry.rows);
  float* sums = &guarded[kGuardFloats];
  const Patch patch = {
      .geometry = &geometry, .data = weights.data(), .strips = strips, .units = kUnits};
  run(kernel, patch, packed_x.data(), sums);
  run(kernel, patch, packed_x.data(), sums);

  Interpreter interpreter(Matrix(geometry, weights.data()), kernel.plan.mode);
  for (int row = 0; row < strips * kPanelRows; ++row) {
    const std::vector<Expected> expected = interpret(interpreter, row, reference_x, rows);
    for (int m = 0; m < rows; ++m) {
      float& sum = sums[(row / kPanelRows * rows + m) * kPanelRows + row % kPanelRows];
      const auto [value, magnitude] = expected[m];
      if (!(std::abs(sum / 2 - value) <= kTolerance * magnitude + FLT_MIN)) {
        fail(Fault::internal,
             "it failed the cross-check: output {} of activation row {} is {}, but the interpreter "
             "gives {}",
             row, m, sum / 2, static_cast<float>(value));
      }
      sum = 0;
    }
  }
  if (std::ranges::any_of(guarded, [](float value) { return value != 0; })) {
    fail(Fault::internal, "it failed the cross-check: it writes outside its outputs");
  }
}

}  // namespace qj
