// The cross-check that a kernel must pass to enter the table.
#pragma once

#include <functional>
#include <span>

#include "dispatch/kernels/attention_kernel.hpp"
#include "dispatch/kernels/kernel.hpp"

namespace qj {

// y = x * W^T by this one kernel, for as many rows as it takes. The loops that real products run in
// belong to the layer above, which passes them down as this.
using Driver = std::function<void(const Kernel& kernel, const Matrix& weights,
                                  std::span<const float> x, std::span<float> y)>;

// The weights that a kernel is tried on. Throws if even the fewest would take too long.
Geometry first_use_shape(const Format& format, const Variant& variant);

// The work of that, in steps: about what one term of `value` costs for one weight.
std::uint64_t first_use_steps(const Format& format, const Variant& variant);

// Throws if the kernel fails. Returns its worst rounding_error.
double check_first_use(const Format& format, Order order, const Kernel& kernel,
                       const Driver& driver);
// Throws unless a step of attention decodes and mixes exactly as the interpreter does, and its
// scores and weights are right up to rounding.
void check_first_use(const Format* format, Target target, const AttentionKernel& kernel);

}  // namespace qj
