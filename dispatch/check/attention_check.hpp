#pragma once

#include "dispatch/attention/attention_kernel.hpp"

namespace qj {

// Runs the kernel on a demanding sample. Throws unless it decodes and mixes exactly as the
// interpreter does, or for a softmax, within rounding of the standard library's functions.
void check_attention_kernel(const Format* format, Target target, const AttentionKernel& kernel);

}  // namespace qj
