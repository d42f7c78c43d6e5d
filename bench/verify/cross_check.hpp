// Compares kernels with the scalar interpreter, and prepacked weights with their source.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/model.hpp"
#include "io/settings.hpp"
#include "verify/verdict.hpp"

namespace jitbench {

// Checks both activation modes. Each failure is described on stderr.
class CrossCheck {
 public:
  explicit CrossCheck(std::vector<Context> contexts);

  // Random weights of odd shapes, in every order.
  Verdict check(const Format& format) const;
  // In place and as panels; of a big tensor, a sample of its rows.
  Verdict check(const Tensor& tensor) const;

 private:
  Verdict check_matrix(const std::string& label, const AnyWeights& matrix,
                       std::span<const Order> orders, std::span<const std::uint64_t> batches) const;

  std::vector<Context> contexts_;
  Context interpreter_;
};

// Why the interpreter would take the place of an emitted kernel in this product; empty if it would
// not, or if `context` has nothing but the interpreter.
std::string fallback_problem(const Context& context, const AnyWeights& weights, std::uint64_t m,
                             Activations mode);

}  // namespace jitbench
