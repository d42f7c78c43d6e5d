#include "verify/cross_check.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "io/random_operands.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

// Both sides round activations alike, so only f32 rounding may differ. One wrong weight in a row
// of K gives an error near 1 / K.
constexpr double kTolerance = 1e-5;

// The interpreter's answer to one product.
struct Answer {
  std::vector<float> x;
  std::vector<float> y;
  std::vector<double> x_norms;
  std::span<const double> w_norms;
  Activations mode;
};

std::vector<double> row_norms(std::span<const float> values, std::uint64_t row_length) {
  std::vector<double> norms;
  for (; !values.empty(); values = values.subspan(row_length)) {
    double sum = 0;
    for (const double value : values.first(row_length)) sum += value * value;
    norms.push_back(std::sqrt(sum));
  }
  return norms;
}

std::vector<float> multiply(const Context& context, std::span<const float> x,
                            const AnyWeights& weights, Activations mode) {
  std::vector<float> y(x.size() / weights.in() * weights.out(), NAN);  // shows unwritten outputs
  context.matmulWT(x, weights, y, mode);
  return y;
}

double relative_error(double actual, double expected, double scale) {
  // Whether an infinite weight gives infinity or NaN depends on the order of the additions.
  if (actual == expected || (!std::isfinite(actual) && !std::isfinite(expected))) return 0;
  const double error = std::abs(actual - expected) / scale;
  return std::isnan(error) ? HUGE_VAL : error;
}

Verdict check_product(const std::string& label, const Context& context, const AnyWeights& weights,
                      const Answer& answer) {
  const std::uint64_t m = answer.x_norms.size();
  const std::uint64_t n = weights.out();
  const std::vector<float> y = multiply(context, answer.x, weights, answer.mode);
  std::string problem = fallback_problem(context, weights, m, answer.mode);
  double worst_error = 0;
  for (std::size_t i = 0; i < y.size(); ++i) {
    const double scale = answer.x_norms[i / n] * answer.w_norms[i % n];
    const double error = relative_error(y[i], answer.y[i], scale);
    worst_error = std::max(worst_error, error);
    if (error > kTolerance && problem.empty()) {
      problem = fmt::format("y[{}, {}] is {}, but the interpreter gives {}", i / n, i % n, y[i],
                            answer.y[i]);
    }
  }
  return judge(fmt::format("{}, {}, {}, {}, M = {}", label, name_of(weights.order()),
                           name_of(answer.mode), qj_isa_name(context.info().isa), m),
               problem, worst_error);
}

template <class Values>
bool same_bits(const Values& a, const Values& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), std::span(a).size_bytes()) == 0;
}

std::string prepack_problem(const AnyWeights& packed, const AnyWeights& row_major,
                            const std::vector<float>& values) {
  if (!same_bits(packed.prepack(Order::row_major).bytes(), row_major.bytes())) {
    return "prepacking back to row-major changes the bytes";
  }
  if (!same_bits(packed.prepack(packed.order()).bytes(), packed.bytes())) {
    return "prepacking twice differs from prepacking once";
  }
  return same_bits(packed.dequantize(), values) ? "" : "prepacking changes the values";
}

struct RowRange {
  std::uint64_t first;
  std::uint64_t count;
};

// The start, middle and end of a matrix that the interpreter would take too long over.
std::vector<RowRange> sample_rows(std::uint64_t out, std::uint64_t in) {
  constexpr std::uint64_t kWeightsPerRange = 64 << 10;
  constexpr std::uint64_t kLeastRows = 19;  // a whole panel and part of one
  const std::uint64_t count = std::max(kLeastRows, kWeightsPerRange / in) | 1;
  if (out <= 3 * count) return {{0, out}};
  return {{0, count}, {(out - count) / 2, count}, {out - count, count}};
}

}  // namespace

// The reference logs nothing, since its lines would read as fallbacks.
CrossCheck::CrossCheck(std::vector<Context> contexts)
    : contexts_(std::move(contexts)),
      interpreter_({.isa = Isa::scalar, .log = [](std::string_view) {}}) {}

Verdict CrossCheck::check(const Format& format) const {
  constexpr std::array<quantjit::Shape, 3> kLeastShapes{{{1, 1}, {83, 300}, {37, 1100}}};
  constexpr std::array<std::uint64_t, 4> kBatches{1, 2, 7, 67};
  const std::uint64_t multiple = format.info().in_multiple;
  Verdict verdict;
  for (quantjit::Shape shape : kLeastShapes) {
    shape.in = ((shape.in + multiple - 1) / multiple | 1) * multiple;
    verdict += check_matrix(fmt::format("{} {} x {}", format.name(), shape.out, shape.in),
                            AnyWeights::random(format, Order::row_major, shape, shape.out),
                            kAllOrders, kBatches);
  }
  return verdict;
}

Verdict CrossCheck::check(const Tensor& tensor) const {
  constexpr std::array kOrders{Order::row_major, Order::panel};
  constexpr std::array<std::uint64_t, 2> kBatches{1, 19};
  const AnyWeights& weights = tensor.weights;
  const std::uint64_t first_to_last = std::max<std::uint64_t>(1, weights.experts() - 1);
  Verdict verdict;
  for (std::uint64_t expert = 0; expert < weights.experts(); expert += first_to_last) {
    const std::string matrix =
        weights.experts() > 1 ? fmt::format("{}, expert {}", tensor.name, expert) : tensor.name;
    for (const auto [first, count] : sample_rows(weights.out(), weights.in())) {
      verdict += check_matrix(fmt::format("{}, {} rows from {}", matrix, count, first),
                              weights.expert(expert).rows(first, count), kOrders, kBatches);
    }
  }
  return verdict;
}

Verdict CrossCheck::check_matrix(const std::string& label, const AnyWeights& matrix,
                                 std::span<const Order> orders,
                                 std::span<const std::uint64_t> batches) const {
  const std::vector<float> values = matrix.dequantize();
  const std::vector<double> w_norms = row_norms(values, matrix.in());
  const AnyWeights row_major = matrix.prepack(Order::row_major);

  Verdict verdict;
  std::vector<AnyWeights> arrangements;
  for (const Order order : orders) {
    const AnyWeights packed = matrix.prepack(order);
    verdict += judge(label + ", " + name_of(order), prepack_problem(packed, row_major, values));
    arrangements.push_back(order == matrix.order() ? matrix : packed);
  }
  for (const std::uint64_t m : batches) {
    const std::vector<float> x = random_activations(m, matrix.in());
    for (const Activations mode : kAllModes) {
      const Answer answer{x, multiply(interpreter_, x, matrix, mode), row_norms(x, matrix.in()),
                          w_norms, mode};
      for (const Context& context : contexts_) {
        for (const AnyWeights& weights : arrangements) {
          verdict += check_product(label, context, weights, answer);
        }
      }
    }
  }
  return verdict;
}

std::string fallback_problem(const Context& context, const AnyWeights& weights, std::uint64_t m,
                             Activations mode) {
  const qj_kernel_info kernel = context.kernel(weights, m, mode);
  if (kernel.isa != QJ_ISA_SCALAR || context.info().isa == QJ_ISA_SCALAR) return {};
  return fmt::format("the interpreter took the place of a kernel: {}", kernel.reason);
}

}  // namespace jitbench
