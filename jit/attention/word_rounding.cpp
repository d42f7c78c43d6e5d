// Rows of K and V are rounded two at a time. Their measures share a vector: the first row's in the
// even lanes, and the second's in the odd ones.
#include <algorithm>
#include <array>
#include <vector>

#include "jit/attention/steps.hpp"
#include "jit/attention/word_plan.hpp"
#include "jit/lower/row_decoder.hpp"

namespace qj {
namespace {

using Both = std::array<Value, 2>;

// With zeros past the width. Without a format, the row is floats, which have those already.
std::vector<Value> decode_row(Builder& builder, const Format* format, int width, int row) {
  const int lanes = builder.target().lanes();
  std::vector<Value> vectors;
  if (format == nullptr) {
    for (int first = 0; first < width; first += lanes)
      vectors.push_back(builder.load(Op::load, {Pointer::weights, 4 * first, row}));
    return vectors;
  }
  RowDecoder decoder(builder, *format, width, row);
  for (int first = 0; first < width; first += lanes) vectors.push_back(decoder.decode(first));
  if (width % lanes != 0) {
    std::vector<int> present(lanes);
    std::fill_n(present.begin(), width % lanes, -1);
    vectors.back() =
        builder(Op::bit_and, vectors.back(), builder.pattern(std::as_bytes(std::span(present))));
  }
  return vectors;
}

// Joins the lanes of each row that are a multiple of two apart, or else all of them.
Value fold_even_lanes(Builder& builder, Op op, Both rows) {
  const Value low = builder(Op::interleave_low32, rows[0], rows[1]);
  return fold_lanes(builder, op, builder(op, low, builder(Op::interleave_high32, rows[0], rows[1])),
                    4);
}

Value fold_all_lanes(Builder& builder, Op op, Both rows) {
  const Value halves = fold_even_lanes(builder, op, rows);
  return builder(op, halves, move_lanes(builder, halves, [](int lane) { return lane ^ 2; }));
}

Both reciprocals(Builder& builder, Value scales) {
  const Value both = builder(Op::divide_float, builder.splat_float(1), scales);
  return {move_lanes(builder, both, [](int /*lane*/) { return 0; }),
          move_lanes(builder, both, [](int /*lane*/) { return 1; })};
}

// No value is larger than the length of its lane, which spares a search for the largest.
Value key_scales(Builder& builder, Both squares) {
  const auto over_square = [&](Op op, float limit) {
    return builder(Op::multiply_float, fold_all_lanes(builder, op, squares),
                   builder.splat_float(1 / (limit * limit)));
  };
  const Value by_word = builder(Op::max_float, over_square(Op::max_float, kLargestKeyWord),
                                builder.splat_float(kLeastKeyScale * kLeastKeyScale));
  return builder(Op::root_float,
                 builder(Op::max_float, by_word, over_square(Op::add_float, kLongestKey)));
}

void round_two_keys(Builder& builder, const Format* format, const AttentionVariant& variant) {
  const WordLayout layout = {builder.target().lanes(), variant.tile};
  const int pairs = layout.key_pairs(variant.width);
  std::array<std::vector<Value>, 2> rows;
  Both squares = {kNoValue, kNoValue};
  for (const int row : {0, 1}) {
    rows[row] = decode_row(builder, format, variant.width, row);
    for (const Value vector : rows[row])
      squares[row] = builder.multiply_add(squares[row], vector, vector);
    rows[row].resize(2 * pairs / layout.lanes, builder.splat(0));
  }
  const Value scales = key_scales(builder, squares);
  builder.store({Pointer::scales}, scales);

  const Both factors = reciprocals(builder, scales);
  Both excesses = {kNoValue, kNoValue};
  for (const int row : {0, 1}) {
    for (int i = 0; i < std::ssize(rows[row]); i += 2) {
      const Value words =
          round_to_pairs(builder, rows[row][i], factors[row], rows[row][i + 1], factors[row]);
      builder.store({Pointer::expanded, 4 * (row * pairs + i / 2 * layout.lanes)}, words);
      const Value partners = move_lanes(builder, words, [](int lane) { return lane ^ 1; });
      excesses[row] = builder.add_pair_products(excesses[row], words, partners);
    }
  }
  if (variant.winograd) {
    builder.store({Pointer::scales, 4 * layout.key_excesses_at()},
                  fold_even_lanes(builder, Op::add32, excesses));
  }
  builder.advance(Pointer::expanded, 4 * 2 * pairs);
}

void round_two_values(Builder& builder, const Format& format, const AttentionVariant& variant) {
  const WordLayout layout = {builder.target().lanes(), variant.tile};
  std::array<std::vector<Value>, 2> rows;
  // Magnitudes are compared as integers, among which NaN is the largest.
  Both largest = {kNoValue, kNoValue};
  for (const int row : {0, 1}) {
    rows[row] = decode_row(builder, &format, variant.width, row);
    for (const Value vector : rows[row]) {
      largest[row] = builder.accumulate(Op::max32, largest[row],
                                        builder(Op::bit_and, vector, builder.splat(INT32_MAX)));
    }
  }
  const Value scales =
      builder(Op::max_float, builder.splat_float(kLeastValueScale),
              builder(Op::multiply_float, fold_all_lanes(builder, Op::max32, largest),
                      builder.splat_float(1 / kLargestValueWord)));
  builder.store({Pointer::scales, 4 * layout.value_scales_at()}, scales);

  const Both factors = reciprocals(builder, scales);
  for (int i = 0; i < std::ssize(rows[0]); ++i) {
    builder.store({Pointer::expanded, 4 * i * layout.lanes},
                  round_to_pairs(builder, rows[0][i], factors[0], rows[1][i], factors[1]));
  }
  builder.advance(Pointer::expanded, 4 * WordLayout::value_row(variant.width));
}

// Pointer::expanded is at the row after the step.
void sum_value_excesses(Builder& builder, const AttentionVariant& variant) {
  for (int column = 0; column < variant.width; column += builder.target().lanes()) {
    const auto back = [&](int rows) {
      return Address{Pointer::expanded, 4 * (column - rows * WordLayout::value_row(variant.width))};
    };
    Value sum = builder.load(Op::load, back(kWordStep / 2 + 1));
    for (int pair = kWordStep / 2; pair > 0; pair -= 2) {
      const Value first = builder.load(Op::load, back(pair));
      sum = builder.add_pair_products(sum, first, builder.load(Op::load, back(pair - 1)));
    }
    builder.store(back(0), sum);
  }
}

template <class RoundTwo>
void round_step(Builder& builder, RoundTwo round_two) {
  builder.loop(kWordStep / 2);
  round_two();
  builder.advance(Pointer::scales, 4 * 2);
  builder.load(Op::step, {Pointer::weights});
  builder.end_loop();
}

}  // namespace

void emit_round_keys(Builder& builder, const Format* format, const AttentionVariant& variant) {
  builder.loop(kEachGroup);
  round_step(builder, [&] { round_two_keys(builder, format, variant); });
  builder.end_loop();
}

void emit_round_values(Builder& builder, const Format& format, const AttentionVariant& variant) {
  builder.loop(kEachGroup);
  builder.advance(Pointer::expanded, 4 * WordLayout::value_row(variant.width));
  round_step(builder, [&] { round_two_values(builder, format, variant); });
  if (variant.winograd) sum_value_excesses(builder, variant);
  builder.end_loop();
}

}  // namespace qj
