#pragma once

#include "jit/attention/attention_plan.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

// Takes so many entries of the list at kAhead, which ends the block.
inline void prefetch_listed_lines(Builder& builder, Pointer base, int count) {
  for (int line = 0; line < count; ++line) {
    builder.emit({.op = Op::prefetch_listed,
                  .address = {attention_pointer::kAhead, 8 * line},
                  .step = {base}});
  }
  if (count != 0) builder.advance(attention_pointer::kAhead, 8 * count);
}

}  // namespace qj
