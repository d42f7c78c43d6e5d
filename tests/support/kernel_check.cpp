#include "support/kernel_check.hpp"

#include <cfloat>
#include <cmath>

#include "dispatch/check/cross_check.hpp"
#include "runtime/api/boundary.hpp"
#include "support/guarded.hpp"

namespace test {
namespace {

double largest_row_norm(std::span<const float> values, std::size_t width) {
  double largest = 0;
  for (std::size_t start = 0; start < values.size(); start += width) {
    double squares = 0;
    for (const double value : values.subspan(start, width)) squares += value * value;
    largest = std::max(largest, std::sqrt(squares));
  }
  return largest;
}

double largest_difference(std::span<const float> actual, std::span<const float> expected) {
  double largest = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double difference = std::abs(double{actual[i]} - expected[i]);
    largest = std::max(largest, std::isnan(difference) ? HUGE_VAL : difference);
  }
  return largest;
}

double error_scale(std::span<const float> x, const AnyWeights& weights) {
  return largest_row_norm(x, weights.in()) * largest_row_norm(weights.dequantize(), weights.in()) +
         DBL_MIN;
}

// Has the context multiply between guard pages, where even a stray read is a crash.
Floats multiply_guarded(const Context& context, const Format& format, const qj::Matrix& weights,
                        std::span<const float> x, Activations mode, Against side) {
  const qj::Geometry& stored = weights.stored;
  const Guarded<std::byte> bytes(std::as_bytes(std::span(weights.data, stored.size)), side, false);
  const Guarded<float> inputs(x, side, false);
  const Guarded<float> outputs(Floats(x.size() / stored.in * stored.rows, NAN), side, true);
  const AnyWeights view(format, static_cast<Order>(stored.order), {stored.rows, stored.in},
                        bytes.values());
  context.matmulWT(inputs.values(), view, outputs.values(), mode);
  return {outputs.values().begin(), outputs.values().end()};
}

void check_guarded(const qj::CrossCheck& check, const Context& context, const Format& format,
                   Order order, Activations mode, std::int64_t m) {
  const auto multiply = [&](const qj::Matrix& weights, std::span<const float> x,
                            std::span<float> y) {
    std::ranges::copy(multiply_guarded(context, format, weights, x, mode, Against::end), y.begin());
    if (context.info().isa != QJ_ISA_SCALAR && !quick())
      BOOST_TEST(same_bits(y, multiply_guarded(context, format, weights, x, mode, Against::start)));
  };
  const qj::CrossCheck::Trial trial = {
      .order = static_cast<qj::Order>(order), .batch = m, .rows = m};
  BOOST_TEST(error_of([&] { check.run(trial, multiply); }) == "no error");
}

}  // namespace

double relative_error(std::span<const float> actual, std::span<const float> expected,
                      std::span<const float> x, const AnyWeights& weights) {
  return largest_difference(actual, expected) / error_scale(x, weights);
}

bool is_its_turn(const Format& format, Order order, Activations mode) {
  if (!sanitized()) return true;
  return (format.info().fingerprint + static_cast<int>(order)) % kModes.size() ==
         static_cast<std::uint64_t>(mode);
}

void check_kernels(const AnyWeights& weights, std::span<const float> x,
                   std::initializer_list<std::uint64_t> batches) {
  for (const Activations mode : kModes) {
    const qj::Format& format = *weights.handle()->weights.format();
    const auto wanted = static_cast<qj::Activations>(mode);
    const qj::CrossCheck check(weights.handle()->weights.matrix(), wanted, x);
    BOOST_TEST(check.is_conclusive());
    for (const Order order : kOrders) {
      if (!is_its_turn(weights.format(), order, mode)) continue;
      const AnyWeights packed = weights.prepack(order);
      for (const Context& context : contexts()) {
        const bool emits = context.info().isa != QJ_ISA_SCALAR;
        for (const std::uint64_t m : batches) {
          if (!emits && m != *batches.begin()) continue;
          const qj_kernel_info kernel = context.kernel(packed, m, mode);
          BOOST_TEST_INFO_SCOPE(kernel.name << " on " << packed.out() << " x " << packed.in()
                                            << ", M = " << m);
          BOOST_TEST(kernel.isa == context.info().isa, kernel.reason);
          // The exact kernel may serve for some batches alone, and has its turn in f32.
          if (kernel.activations != static_cast<qj_activations>(format.effective(wanted))) continue;
          check_guarded(check, context, weights.format(), order, mode, m);
        }
      }
    }
  }
}

void check_one_hot(const AnyWeights& weights) {
  const auto [out, in] = std::pair(weights.out(), weights.in());
  const Floats values = weights.dequantize();
  Floats identity(in * in);
  Floats transposed(values.size());
  for (std::size_t i = 0; i < in; ++i) identity[i * in + i] = 1;
  for (std::size_t i = 0; i < values.size(); ++i) transposed[i % in * out + i / in] = values[i];
  for (const Context& context : std::span(contexts()).subspan(1)) {
    for (const Order order : kOrders) {
      if (!is_its_turn(weights.format(), order, Activations::f32)) continue;
      const AnyWeights packed = weights.prepack(order);
      BOOST_TEST((multiply(context, identity, packed, Activations::f32) == transposed));
      Floats by_row(values.size());
      for (std::size_t i = 0; i < in; ++i) {
        context.matmulWT(std::span(identity).subspan(i * in, in), packed,
                         std::span(by_row).subspan(i * out, out));
      }
      BOOST_TEST((by_row == transposed));
    }
  }
}

}  // namespace test
