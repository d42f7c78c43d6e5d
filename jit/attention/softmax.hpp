#pragma once

#include "jit/attention/attention_plan.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

void emit_softmax(Builder& builder, const AttentionVariant& variant);

}  // namespace qj
