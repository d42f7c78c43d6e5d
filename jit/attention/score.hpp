#pragma once

#include "jit/attention/attention_plan.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

void emit_score(Builder& builder, const Format& format, const AttentionVariant& variant);

}  // namespace qj
