// What the emitters of attention's steps share.
#pragma once

#include <span>
#include <vector>

#include "jit/attention/attention_plan.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

void emit_score(Builder& builder, const Format& format, const AttentionVariant& variant);
void emit_softmax(Builder& builder, const AttentionVariant& variant);
void emit_round_keys(Builder& builder, const Format* format, const AttentionVariant& variant);
void emit_round_values(Builder& builder, const Format& format, const AttentionVariant& variant);
void emit_word_score(Builder& builder, const AttentionVariant& variant);
void emit_word_softmax(Builder& builder, const AttentionVariant& variant);
void emit_word_mix(Builder& builder, const AttentionVariant& variant);

// Pairwise, for a short chain of dependencies.
inline Value fold(Builder& builder, Op op, std::span<const Value> values) {
  if (values.size() == 1) return values[0];
  const Value left = fold(builder, op, values.first(values.size() / 2));
  return builder(op, left, fold(builder, op, values.subspan(values.size() / 2)));
}

// The two halves of a transposing fold. After the first on two pairs of vectors and the second on
// their results, every 128 bits hold a part of each of the four.
inline Value join_across32(Builder& builder, Op op, Value a, Value b) {
  const Value lows = builder(Op::interleave_low32, a, b);
  return builder(op, lows, builder(Op::interleave_high32, a, b));
}

inline Value join_across64(Builder& builder, Op op, Value a, Value b) {
  const Value lows = builder(Op::interleave_low64, a, b);
  return builder(op, lows, builder(Op::interleave_high64, a, b));
}

// Lane i takes lane from(i).
template <class From>
Value move_lanes(Builder& builder, Value vector, From from) {
  std::vector<int> order(builder.target().lanes());
  for (int lane = 0; lane < std::ssize(order); ++lane) order[lane] = from(lane);
  return builder(Op::permute32, builder.pattern(std::as_bytes(std::span(order))), vector);
}

// Each lane joins all that are a multiple of `distance` away.
inline Value fold_lanes(Builder& builder, Op op, Value vector, int distance) {
  for (; distance < builder.target().lanes(); distance *= 2) {
    vector =
        builder(op, vector, move_lanes(builder, vector, [&](int lane) { return lane ^ distance; }));
  }
  return vector;
}

// Pairs of words: low * low_factor and high * high_factor, rounded to the nearest.
inline Value round_to_pairs(Builder& builder, Value low, Value low_factor, Value high,
                            Value high_factor) {
  // A sum with this has the integer in its low bits.
  const Value rounder = builder.splat_float(0x1.8p23F);
  const Value upper =
      builder.shift(Op::shift_left32, builder(Op::scale_add, high, high_factor, rounder), 16);
  return builder.or_masked(upper, builder(Op::scale_add, low, low_factor, rounder), 0xFFFF);
}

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
