#include "support/kernel_check.hpp"

#include <cfloat>
#include <cmath>

#include "support/guarded.hpp"

namespace test {
namespace {

constexpr double kRounding = 2e-6;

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

Floats multiply_guarded(const Context& context, std::span<const float> x, const AnyWeights& weights,
                        Activations mode, Against side) {
  const Guarded<std::byte> bytes(weights.bytes(), side, false);
  const Guarded<float> inputs(x, side, false);
  const Guarded<float> outputs(Floats(x.size() / weights.in() * weights.out(), NAN), side, true);
  const AnyWeights view(weights.format(), weights.order(), {weights.out(), weights.in()},
                        bytes.values());
  context.matmulWT(inputs.values(), view, outputs.values(), mode);
  return {outputs.values().begin(), outputs.values().end()};
}

}  // namespace

double relative_error(std::span<const float> actual, std::span<const float> expected,
                      std::span<const float> x, const AnyWeights& weights) {
  return largest_difference(actual, expected) / error_scale(x, weights);
}

void check_kernels(const AnyWeights& weights, std::span<const float> x,
                   std::initializer_list<std::uint64_t> batches) {
  const double scale = error_scale(x, weights);
  for (const Activations mode : kModes) {
    const Floats expected = multiply(contexts()[0], x, weights, mode);
    for (const Order order : kOrders) {
      const AnyWeights packed = weights.prepack(order);
      for (const Context& context : contexts()) {
        const bool emits = context.info().isa != QJ_ISA_SCALAR;
        for (const std::uint64_t m : batches) {
          if (!emits && m != *batches.begin()) continue;
          const qj_kernel_info kernel = context.kernel(packed, m, mode);
          BOOST_TEST_INFO_SCOPE(kernel.name << " on " << packed.out() << " x " << packed.in()
                                            << ", M = " << m);
          BOOST_TEST(kernel.isa == context.info().isa, kernel.reason);
          const auto rows = x.first(m * packed.in());
          const Floats y = multiply_guarded(context, rows, packed, mode, Against::end);
          BOOST_TEST(largest_difference(y, expected) / scale < kRounding);
          if (emits && !quick()) {
            BOOST_TEST(same_bits(y, multiply_guarded(context, rows, packed, mode, Against::start)));
          }
        }
      }
    }
  }
}

}  // namespace test
