// What the emitters of attention's steps share.
#pragma once

#include "jit/attention/attention_plan.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

void emit_score(Builder& builder, const Format& format, const AttentionVariant& variant);
void emit_softmax(Builder& builder, const AttentionVariant& variant);

// Takes so many entries of the list, which ends the block.
inline void prefetch_listed_lines(Builder& builder, int count) {
  for (int line = 0; line < count; ++line) {
    builder.emit({.op = Op::prefetch_listed,
                  .address = {Pointer::prefetch, 8 * line},
                  .step = {Pointer::ahead}});
  }
  if (count != 0) builder.advance(Pointer::prefetch, 8 * count);
}

}  // namespace qj
