// Chooses the products for the library's cross-check, and compares prepacked weights with their
// source.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "io/model.hpp"
#include "io/settings.hpp"
#include "verify/verdict.hpp"

namespace jitbench {

// Checks every order and activation mode. Each failure is described on stderr.
class CrossCheck {
 public:
  explicit CrossCheck(std::vector<Context> contexts) : contexts_(std::move(contexts)) {}

  // Samples of odd shapes.
  Verdict check(const Format& format) const;
  // Of a big tensor, a sample of its rows.
  Verdict check(const Tensor& tensor) const;

 private:
  std::vector<Context> contexts_;
};

// Why a lower ISA or the interpreter would serve this product; empty if neither would.
std::string fallback_problem(const Context& context, const AnyWeights& weights, std::uint64_t m,
                             Activations mode);

}  // namespace jitbench
