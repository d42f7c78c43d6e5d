#include "dispatch/check/cross_check.hpp"

#include <quantjit/authoring.h>

#include "formats/arithmetic.hpp"
#include "formats/reference/demanding_sample.hpp"
#include "runtime/api/dispatch_types.hpp"
#include "runtime/ops/amx_race.hpp"

using namespace qj;

namespace {

double check_product(Context& context, const FormatPtr& format, const Matrix& source,
                     Activations mode, std::int64_t m) {
  if (source.rows == 0 || source.stored.in == 0)
    fail(Fault::argument, "the weights are empty; give at least one row of one block");
  const ProductShape shape = {static_cast<std::uint64_t>(m), source.rows, source.stored.in};
  const Activations resolved = choose_mode(context.table, format, Order::panel, mode, shape).mode;
  const Activations served =
      KernelSet(context.table, format, Order::panel, resolved, m, KernelSet::Batches::one)
          .served_mode(*format);
  const std::vector<float> x = demanding_activations(*format, served, m, source.stored.in);
  const auto multiply = [&](const Matrix& packed, std::span<const float> rows, std::span<float> y) {
    const Weights weights(format, packed.stored, 1, {packed.data, packed.stored.size}, nullptr);
    const auto in = static_cast<std::int64_t>(packed.stored.in);
    const auto out = static_cast<std::int64_t>(packed.rows);
    context.multiply({.weights = &weights,
                      .mode = mode,
                      .m = m,
                      .x = {std::as_bytes(rows).data(), FloatType::f32, in},
                      .y = {std::as_writable_bytes(y).data(), FloatType::f32, out}});
  };
  const CrossCheck check(source, served, x);
  double worst = 0;
  for (const Order order : {Order::row_major, Order::input_major, Order::panel}) {
    try {
      worst = std::max(worst, check.run({.order = order, .batch = m}, multiply));
    } catch (const Error& error) {
      fail(error.fault(), "in {} order, {}", order_name(order), error.what());
    }
  }
  return worst;
}

}  // namespace

qj_status qj_cross_check(qj_context* context, const qj_cross_check_options* options,
                         double* error) {
  return guarded([&] {
    Context& checked = required(context, "context");
    double& worst = required(error, "error") = 0;
    const qj_cross_check_options given = read_struct(options, "options");
    if ((given.weights == nullptr) == (given.format == nullptr))
      fail(Fault::argument, "give either `weights`, or a `format` to make a sample of");
    const Activations mode = to_activations(enum_value(given.activations));
    const auto m = static_cast<std::int64_t>(checked_size(std::max<std::uint64_t>(given.m, 1), 1));
    if (given.weights != nullptr) {
      const Weights& weights = given.weights->weights;
      worst = check_product(checked, weights.format(), weights.matrix(), mode, m);
    } else {
      const FormatPtr& format = given.format->format;
      const DemandingWeights sample(
          *format, mode == Activations::automatic ? Activations::i8 : mode, given.out, given.in);
      worst = check_product(checked, format, sample.matrix(), mode, m);
    }
  });
}
