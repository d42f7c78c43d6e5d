// From dot products to scores, and from scores to weights.
#pragma once

#include "jit/attention/attention_plan.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

// At this degree of its series, an exponential is right up to a rounding.
inline constexpr int kExactDegree = 6;

// As ScoreSettings says, plus the bias if the variant has one. A bias of zero changes no bit.
Value score_of(Builder& builder, const AttentionVariant& variant, Value dot, Value scale,
               const Address& bias_place);

// e^x, for x up to 0. It is zero under kLeastWeight, and a NaN stays one.
Value exponential(Builder& builder, Value x, int degree);

}  // namespace qj
