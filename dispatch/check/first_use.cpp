#include "dispatch/check/first_use.hpp"

#include <algorithm>

#include "dispatch/check/cross_check.hpp"
#include "formats/arithmetic.hpp"
#include "formats/reference/demanding_sample.hpp"

namespace qj {
namespace {

// Short rows let one wrong weight stand out. Two units and two strips take every loop round.
constexpr int kLeastUnits = 2;
constexpr int kLeastStrips = 2;
constexpr int kLeastWeights = 96;
constexpr int kRowsOfShortStrip = 3;
constexpr int kOddPadding = 3;

constexpr std::uint64_t kMostSteps = 1 << 24;
constexpr int kStepsToReadBits = 4;
constexpr int kStepsForTableValue = 32;  // large tables miss the caches

std::uint64_t steps_in_row(const Format& format, const Variant& variant, std::uint64_t in) {
  const std::uint64_t bytes = Geometry(format, Order::row_major, 1, in).size;
  const int x_rows =
      variant.rows * (format.integer_form && variant.mode != Activations::i8 ? 2 : 1);
  std::uint64_t steps = in * (format.value.size() + x_rows) + bytes * kStepsToReadBits;
  for (int index = 0; index < format.value.size(); ++index) {
    if (format.value[index].kind != Node::Kind::field) continue;
    const Field& field = format.fields[format.value[index].left];
    const std::size_t runs = std::ranges::max(field.cells, {}, &Cell::size).size();
    steps += in / field.span * (runs + 1) * kStepsToReadBits;
  }
  return steps;
}

}  // namespace

Geometry first_use_shape(const Format& format, const Variant& variant) {
  // Rows and strips end short where they can, so that the driver has to pad them.
  const std::uint64_t in =
      std::max(kLeastUnits, ceil_div(kLeastWeights, format.unit_weights)) * format.unit_weights +
      format.in_multiple % format.unit_weights;
  const std::uint64_t least = std::max(kLeastStrips, variant.tile_strips) * kPanelRows;
  const std::uint64_t row_steps = steps_in_row(format, variant, in);
  if (least * row_steps > kMostSteps) {
    fail(Fault::unsupported,
         "its cross-check would take {} steps, and the limit is {}; use smaller blocks or a "
         "shorter `value`",
         least * row_steps, kMostSteps);
  }
  const std::uint64_t rows = std::clamp(DemandingWeights::rows_needed(format, variant.mode, in),
                                        least, kMostSteps / row_steps);
  return {format, Order::row_major, rows + kRowsOfShortStrip, in};
}

std::uint64_t first_use_steps(const Format& format, const Variant& variant) {
  const Geometry shape = first_use_shape(format, variant);
  std::uint64_t steps = shape.rows * steps_in_row(format, variant, shape.in);
  for (const Field& field : format.fields) steps += kStepsForTableValue * field.values.size();
  return steps;
}

double check_first_use(const Format& format, Order order, const Kernel& kernel,
                       const Driver& driver) {
  Variant variant = kernel.variant;
  variant.mode = kernel.plan.mode;
  const Geometry shape = first_use_shape(format, variant);
  const DemandingWeights weights(format, variant.mode, shape.rows, shape.in);
  const std::vector<float> x = demanding_activations(format, variant.mode, variant.rows, shape.in);
  const CrossCheck check(weights.matrix(), variant.mode, x);
  if (!check.is_conclusive()) {
    fail(
        Fault::unsupported,
        "it cannot be cross-checked, as ordinary codes overflow; use smaller constants and tables");
  }
  return check.run({order, kOddPadding, variant.rows},
                   [&](auto&&... operands) { driver(kernel, operands...); });
}

}  // namespace qj
