// The one harness that judges products: at a kernel's first use, for `jitbench verify` and in the
// tests. They differ only in their operands, and in how much of the library multiplies them.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "formats/layout/matrix.hpp"
#include "formats/range.hpp"

namespace qj {

class CrossCheck {
 public:
  // y = x * W^T, for dense rows.
  using Multiply =
      std::function<void(const Matrix& weights, std::span<const float> x, std::span<float> y)>;

  struct Trial {
    Order order = Order::row_major;
    int padding = 0;         // bytes to add to the stride, if the order has one
    std::int64_t batch = 1;  // rows of x in each product
    std::int64_t rows = 0;   // of x to cover; 0 means all
  };

  // Interprets the product, once for any number of trials. `weights` and `x` must outlive it.
  CrossCheck(const Matrix& weights, Activations mode, std::span<const float> x);

  // Has `multiply` work on guarded copies, with the weights packed anew, so that it shares no byte
  // with the interpreter. Returns the worst rounding_error. Throws if that is over kTolerance, or
  // if anything but y was written.
  double run(const Trial& trial, const Multiply& multiply) const;

  // False if most outputs are infinite or NaN, which any wrong kernel could give as well.
  bool is_conclusive() const;

 private:
  struct Expected {
    double value = 0;
    double magnitude = 0;
  };

  void interpret(Activations mode);
  double compare(Range rows, std::span<const float> y) const;

  Matrix weights_;
  std::span<const float> x_;
  std::int64_t x_rows_;
  std::vector<Expected> expected_;  // like y
};

}  // namespace qj
