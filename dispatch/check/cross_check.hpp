#pragma once

#include "dispatch/kernels/kernel.hpp"

namespace qj {

// Runs the kernel and the interpreter on the same sample, and throws if they differ by more than
// rounding.
void cross_check(const Format& format, Order order, const Kernel& kernel);

}  // namespace qj
