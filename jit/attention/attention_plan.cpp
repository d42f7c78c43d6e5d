#include "jit/attention/attention_plan.hpp"

#include <algorithm>
#include <bit>
#include <cstddef>

#include "formats/arithmetic.hpp"
#include "formats/range.hpp"
#include "jit/attention/steps.hpp"
#include "jit/lower/row_decoder.hpp"

namespace qj {
namespace {

// Emits sums = sums * factor + weights . V for one slice of columns, whose sums stay in registers.
class SliceMixer {
 public:
  SliceMixer(Builder& builder, const AttentionVariant& variant, int first_column, int vectors)
      : builder_(builder), variant_(variant), first_column_(first_column), vectors_(vectors) {}

  void begin() {
    for (int row = 0; row < variant_.rows; ++row) {
      const int state = row * static_cast<int>(sizeof(SoftmaxState));
      const Value factor = builder_.load(
          Op::broadcast, {Pointer::states, state + int{offsetof(SoftmaxState, factor)}});
      for (int vector = 0; vector < vectors_; ++vector) {
        const Value sum = builder_.load(Op::load_carried, sum_address(row, vector));
        builder_.on_total(Op::set_total, row * vectors_ + vector,
                          builder_(Op::multiply_float, factor, sum));
      }
    }
    builder_.loop(kEachGroup);
  }

  void add(std::span<const Value> values) {
    for (int row = 0; row < variant_.rows; ++row) {
      const Value weight =
          builder_.load(Op::broadcast, {Pointer::probabilities, 4 * row * variant_.tile});
      for (int vector = 0; vector < vectors_; ++vector)
        builder_.on_total(Op::add_to_total, row * vectors_ + vector, weight, values[vector]);
    }
    builder_.advance(Pointer::probabilities, 4);
  }

  void end() {
    builder_.end_loop();
    for (int total = 0; total < variant_.rows * vectors_; ++total) {
      builder_.store(sum_address(total / vectors_, total % vectors_),
                     builder_.on_total(Op::total, total));
    }
  }

 private:
  Address sum_address(int row, int vector) const {
    const int column = first_column_ + vector * builder_.target().lanes();
    return {Pointer::sums, 4 * (row * variant_.sum_floats + column)};
  }

  Builder& builder_;
  const AttentionVariant& variant_;
  int first_column_;
  int vectors_;
};

// Decoding needs registers too. A power of two keeps slices to whole blocks.
int vectors_in_slice(Target target, int rows) {
  const unsigned totals = target.has(kAvx512) ? 24 : 8;
  return static_cast<int>(std::bit_floor(std::clamp(totals / rows, 1U, 8U)));
}

// Each slice is a pass over the positions, and prefetches its share of a later row.
void emit_mix(Builder& builder, const Format& format, const AttentionVariant& variant) {
  const int lanes = builder.target().lanes();
  const int all_vectors = ceil_div(variant.width, lanes);
  const int most = std::min(all_vectors, vectors_in_slice(builder.target(), variant.rows));
  const int lines = ceil_div(row_bytes_of(format, variant.width), kLineBytes);
  const auto slices = static_cast<std::uint64_t>(ceil_div(all_vectors, most));
  builder.reserve_totals(variant.rows * most);
  RowDecoder decoder(builder, format, variant.width);
  for (int first = 0; first < all_vectors; first += most) {
    const int vectors = std::min(most, all_vectors - first);
    SliceMixer mixer(builder, variant, first * lanes, vectors);
    mixer.begin();
    const Range own = Share{static_cast<std::uint64_t>(first / most), slices}.of(lines);
    prefetch_listed_lines(builder, static_cast<int>(own.size()));
    std::vector<Value> values(vectors);
    for (int i = 0; i < vectors; ++i) values[i] = decoder.decode((first + i) * lanes);
    mixer.add(values);
    builder.load(Op::step, {Pointer::weights});
    mixer.end();
    builder.load(Op::rewind, {Pointer::weights});
    builder.load(Op::rewind, {Pointer::probabilities});
  }
}

// The buffer holds, for each slice, a row of columns for each position of the tile.
void emit_expand(Builder& builder, const Format& format, const AttentionVariant& variant) {
  RowDecoder decoder(builder, format, variant.width);
  builder.loop(kEachGroup);
  for (int first = 0; first < round_up(variant.width, variant.columns);
       first += builder.target().lanes()) {
    const int within = first % variant.columns;
    builder.store({Pointer::expanded, 4 * ((first - within) * variant.tile + within)},
                  first < variant.width ? decoder.decode(first) : builder.splat(0));
  }
  builder.advance(Pointer::expanded, 4 * variant.columns);
  builder.load(Op::step, {Pointer::weights});
  builder.end_loop();
}

void emit_mix_expanded(Builder& builder, const AttentionVariant& variant) {
  const int vectors = variant.columns / builder.target().lanes();
  builder.reserve_totals(variant.rows * vectors);
  SliceMixer mixer(builder, variant, 0, vectors);
  mixer.begin();
  prefetch_listed_lines(builder, 1);
  std::vector<Value> values(vectors);
  for (int i = 0; i < vectors; ++i) {
    values[i] = builder.load(Op::load, {Pointer::expanded, i * builder.target().vector_bytes()});
  }
  mixer.add(values);
  builder.advance(Pointer::expanded, 4 * variant.columns);
  mixer.end();
}

}  // namespace

Program plan_attention(const Format* format, Target target, const AttentionVariant& variant) {
  Builder builder(target);
  switch (variant.step) {
    case AttentionStep::score: emit_score(builder, *format, variant); break;
    case AttentionStep::softmax: emit_softmax(builder, variant); break;
    case AttentionStep::mix: emit_mix(builder, *format, variant); break;
    case AttentionStep::expand: emit_expand(builder, *format, variant); break;
    case AttentionStep::mix_expanded: emit_mix_expanded(builder, variant); break;
    case AttentionStep::round_keys: emit_round_keys(builder, format, variant); break;
    case AttentionStep::round_values: emit_round_values(builder, *format, variant); break;
    case AttentionStep::word_score: emit_word_score(builder, variant); break;
    case AttentionStep::word_softmax: emit_word_softmax(builder, variant); break;
    case AttentionStep::word_mix: emit_word_mix(builder, variant); break;
  }
  return builder.finish();
}

}  // namespace qj
