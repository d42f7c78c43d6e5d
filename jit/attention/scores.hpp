// From dot products to scores, and from scores to weights.
#pragma once

#include <span>

#include "jit/attention/attention_plan.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

// An exponential is right up to a rounding, or up to kWordWeightError.
enum class Precision { exact, of_words };

// As ScoreSettings says, plus the bias if the variant has one. A bias of zero changes no bit.
Value score_of(Builder& builder, const AttentionVariant& variant, Value dot, Value scale,
               const Address& bias_place);

// Each x, up to 0, becomes e^x. It is zero under kLeastWeight, and a NaN stays one.
void exponentiate(Builder& builder, std::span<Value> values, Precision precision);

}  // namespace qj
