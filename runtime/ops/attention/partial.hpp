// What a row has gathered from a band of positions, and how bands become its result.
#pragma once

#include <span>

#include "runtime/ops/attention/call.hpp"

namespace qj {

// No sum of floats over all positions overflows once it is divided by this.
inline constexpr float kHeadroom = 0x1p32F;

struct Partial {
  float largest;      // score
  float weight;       // the sum of e^(score - largest); 0 if the row saw nothing
  const float* sums;  // of the rows of V, as stored, times those weights
  float divisor = 1;  // of the sums; kHeadroom where they would overflow, or the weight for a mean
};

// The one way by which results reach y.
void finish_row(const AttentionCall& call, const Query& query, std::span<const Partial> bands);

}  // namespace qj
