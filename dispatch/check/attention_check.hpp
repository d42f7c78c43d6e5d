#pragma once

#include "dispatch/kernels/attention_kernel.hpp"

namespace qj {

// Runs the kernel on a demanding sample. Throws unless it decodes and mixes exactly as the
// interpreter does, and its scores and weights are right up to rounding.
void check_attention_kernel(const Format* format, Target target, const AttentionKernel& kernel);

}  // namespace qj
