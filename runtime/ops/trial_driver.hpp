#pragma once

#include <span>

#include "dispatch/kernels/kernel.hpp"

namespace qj {

// The Driver of first_use.hpp: the layout, loop nest and epilogue of every product, around a kernel
// that is not in the table yet. Throws if anything is written outside their buffers.
void drive_on_trial(const Kernel& kernel, const Matrix& weights, std::span<const float> x,
                    std::span<float> y);

}  // namespace qj
