#pragma once

#include <span>

namespace qj {

// The values are those of qj_gating.
enum class Gating { none, silu, gelu, gelu_tanh };

// In place, on a multiple of four values. Every CPU gives the same bits.
void apply_gating(Gating gating, std::span<float> values);

}  // namespace qj
