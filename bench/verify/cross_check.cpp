#include "verify/cross_check.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <quantjit/authoring.hpp>

#include "io/terminal.hpp"

namespace jitbench {
namespace {

// `operands` are weights, or a format and a shape for the library to sample.
template <class... Operands>
Verdict check_product(const std::string& label, const Context& context,
                      std::span<const AnyWeights> arrangements,
                      const quantjit::CrossCheckOptions& options, const Operands&... operands) {
  std::string problem;
  for (const AnyWeights& packed : arrangements) {
    if (problem.empty())
      problem = fallback_problem(context, packed, options.m, options.activations);
  }
  double error = 0;
  try {
    error = quantjit::cross_check(context, operands..., options);
  } catch (const quantjit::Error& failure) {
    if (failure.status() != QJ_ERROR_INTERNAL) throw;
    problem = failure.what();
  }
  return judge(fmt::format("{}, {}, {}, M = {}", label, name_of(options.activations),
                           qj_isa_name(context.info().isa), options.m),
               problem, error);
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

template <class... Operands>
Verdict check_matrix(const std::string& label, std::span<const Context> contexts,
                     const AnyWeights& matrix, std::span<const std::uint64_t> batches,
                     const Operands&... operands) {
  const std::vector<float> values = matrix.dequantize();
  const AnyWeights row_major = matrix.prepack(Order::row_major);
  Verdict verdict;
  std::vector<AnyWeights> arrangements;
  for (const Order order : kAllOrders) {
    const AnyWeights& packed = arrangements.emplace_back(matrix.prepack(order));
    verdict += judge(label + ", " + name_of(order), prepack_problem(packed, row_major, values));
  }
  for (const std::uint64_t m : batches) {
    for (const Activations mode : kAllModes) {
      for (const Context& context : contexts)
        verdict += check_product(label, context, arrangements, {mode, m}, operands...);
    }
  }
  return verdict;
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

Verdict CrossCheck::check(const Format& format) const {
  constexpr std::array<quantjit::Shape, 3> kLeastShapes{{{1, 1}, {83, 300}, {37, 1100}}};
  constexpr std::array<std::uint64_t, 4> kBatches{1, 2, 7, 67};
  const std::uint64_t multiple = format.info().in_multiple;
  Verdict verdict;
  for (quantjit::Shape shape : kLeastShapes) {
    shape.in = ((shape.in + multiple - 1) / multiple | 1) * multiple;
    verdict += check_matrix(
        fmt::format("{} {} x {}", format.name(), shape.out, shape.in), contexts_,
        AnyWeights::random(format, Order::row_major, shape, shape.out), kBatches, format, shape);
  }
  return verdict;
}

Verdict CrossCheck::check(const Tensor& tensor) const {
  constexpr std::array<std::uint64_t, 2> kBatches{1, 19};
  const AnyWeights& weights = tensor.weights;
  if (weights.out() == 0 || weights.in() == 0) return {};
  const std::uint64_t first_to_last = std::max<std::uint64_t>(1, weights.experts() - 1);
  Verdict verdict;
  for (std::uint64_t expert = 0; expert < weights.experts(); expert += first_to_last) {
    const std::string matrix =
        weights.experts() > 1 ? fmt::format("{}, expert {}", tensor.name, expert) : tensor.name;
    for (const auto [first, count] : sample_rows(weights.out(), weights.in())) {
      const AnyWeights rows = weights.expert(expert).rows(first, count);
      verdict += check_matrix(fmt::format("{}, {} rows from {}", matrix, count, first), contexts_,
                              rows, kBatches, rows);
    }
  }
  return verdict;
}

std::string fallback_problem(const Context& context, const AnyWeights& weights, std::uint64_t m,
                             Activations mode) {
  const qj_kernel_info kernel = context.kernel(weights, m, mode);
  return kernel.isa == context.info().isa ? "" : kernel.reason;
}

}  // namespace jitbench
