// One pass over the rows of K or V finds their scales, and another rounds them. Both decode, which
// costs less than a store of each vector, and one pass would be a long chain of dependencies.
#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "jit/attention/steps.hpp"
#include "jit/attention/word_plan.hpp"
#include "jit/lower/row_decoder.hpp"

namespace qj {
namespace {

// The vectors of the row that lies `row` strides on, with zeros past its width. Without a format,
// it is floats.
class PaddedRow {
 public:
  PaddedRow(Builder& builder, const Format* format, int width, int row = 0)
      : builder_(builder), width_(width), lanes_(builder.target().lanes()) {
    if (format != nullptr) decoder_.emplace(builder, *format, width, row);
  }

  int vectors() const { return ceil_div(width_, lanes_); }

  Value operator[](int index) {
    const int first = index * lanes_;
    if (first >= width_) return builder_.splat(0);
    const Value values =
        decoder_ ? decoder_->decode(first) : builder_.load(Op::load, {Pointer::weights, 4 * first});
    if (first + lanes_ <= width_) return values;
    std::vector<int> present(lanes_);
    std::fill_n(present.begin(), width_ - first, -1);
    return builder_(Op::bit_and, values, builder_.pattern(std::as_bytes(std::span(present))));
  }

 private:
  Builder& builder_;
  int width_;
  int lanes_;
  std::optional<RowDecoder> decoder_;
};

// A vector for each row of a step, whose lanes are yet to be joined.
class Measures {
 public:
  explicit Measures(Builder& builder) : builder_(builder) {
    for (int row = 0; row < kWordStep; ++row) builder.allocate_local();
  }

  // Within a loop over the rows.
  void keep(Value measure) const {
    builder_.store({.base = Pointer::locals, .trip_bytes = builder_.target().vector_bytes()},
                   measure);
  }

  // Joins all lanes of each row's measure. The first lanes of the result hold the rows in order.
  Value fold(Op op) const {
    const auto of_two = [&](int row) {
      const Value a = builder_.load(Op::load, of(row));
      return join_across32(builder_, op, a, builder_.load(Op::load, of(row + 1)));
    };
    const auto of_quad = [&](int row) {
      const Value of_first = of_two(row);
      return join_across64(builder_, op, of_first, of_two(row + 2));
    };
    static_assert(kWordStep == 2 * kQuad);
    const Value first = of_quad(0);
    const Value second = of_quad(kQuad);
    constexpr std::array kOfSecond = {0, 0, 0, 0, -1, -1, -1, -1};
    const Value choice = builder_.pattern(std::as_bytes(std::span(kOfSecond)));
    const Op select = builder_.target().has(kAvx512) ? Op::select_bits : Op::select32;
    const Value others = move_lanes(builder_, builder_(select, second, first, choice),
                                    [](int lane) { return lane ^ kQuad; });
    return fold_lanes(builder_, op, builder_(op, builder_(select, first, second, choice), others),
                      kWordStep);
  }

 private:
  Address of(int row) const { return {Pointer::locals, row * builder_.target().vector_bytes()}; }

  Builder& builder_;
};

// These are compared as integers, among which NaN is the largest.
Value magnitude(Builder& builder, Value values) {
  return builder(Op::bit_and, values, builder.splat(INT32_MAX));
}

// How rows get their scales.
struct Scaling {
  std::function<Value(Value measure, Value values)> add_to_measure;
  Op join;                        // of two parts of a measure
  std::function<Value()> scales;  // from a step's measures
  int offset;                     // from Pointer::scales, in floats
};

// The first pass. It writes the scales and their reciprocals.
void find_scales(Builder& builder, const Format* format, const AttentionVariant& variant,
                 const Measures& measures, const Scaling& scaling) {
  const WordLayout layout = {builder.target().lanes(), variant.tile};
  builder.loop(kEachGroup);
  builder.loop(kWordStep);
  PaddedRow row(builder, format, variant.width);
  std::vector<Value> chains(std::min(row.vectors(), 2), kNoValue);
  for (int i = 0; i < row.vectors(); ++i)
    chains[i % 2] = scaling.add_to_measure(chains[i % 2], row[i]);
  measures.keep(magnitude(builder, fold(builder, scaling.join, chains)));
  builder.load(Op::step, {Pointer::weights});
  builder.end_loop();
  const Value scales = scaling.scales();
  builder.store({Pointer::scales, 4 * scaling.offset}, scales);
  builder.store({Pointer::scales, 4 * layout.reciprocals_at()},
                builder(Op::divide_float, builder.splat_float(1), scales));
  builder.advance(Pointer::scales, 4 * kWordStep);
  builder.end_loop();
  builder.load(Op::rewind, {Pointer::weights});
  builder.load(Op::rewind, {Pointer::scales});
}

// From each lane's sum of squares. No value is larger than the length of its lane, which spares a
// search for the largest.
Value key_scales(Builder& builder, const Measures& squares) {
  const auto over_square = [&](Op op, float limit) {
    return builder(Op::multiply_float, squares.fold(op), builder.splat_float(1 / (limit * limit)));
  };
  const Value by_word = builder(Op::max_float, builder.splat_float(kLeastKeyScale * kLeastKeyScale),
                                over_square(Op::max32, kLargestKeyWord));
  // With few lanes, that bounds the row's length too.
  if (builder.target().lanes() * kLargestKeyWord * kLargestKeyWord <= kLongestKey * kLongestKey)
    return builder(Op::root_float, by_word);
  return builder(Op::root_float,
                 builder(Op::max_float, by_word, over_square(Op::add_float, kLongestKey)));
}

// Returns each product of neighbouring pairs, twice.
Value round_key(Builder& builder, PaddedRow row, Value factor) {
  Value excess = kNoValue;
  for (int i = 0; i < row.vectors(); i += 2) {
    const Value low = row[i];
    const Value words = round_to_pairs(builder, low, factor, row[i + 1], factor);
    builder.store({Pointer::expanded, i / 2 * builder.target().vector_bytes()}, words);
    const Value partners = move_lanes(builder, words, [](int lane) { return lane ^ 1; });
    excess = builder.add_pair_products(excess, words, partners);
  }
  return excess;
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

}  // namespace

void emit_round_keys(Builder& builder, const Format* format, const AttentionVariant& variant) {
  const WordLayout layout = {builder.target().lanes(), variant.tile};
  const Measures measures(builder);
  const auto add_square = [&](Value sum, Value values) {
    return builder.multiply_add(sum, values, values);
  };
  find_scales(builder, format, variant, measures,
              {add_square, Op::add_float, [&] { return key_scales(builder, measures); }, 0});

  builder.loop(kEachGroup);
  builder.loop(kWordStep);
  const Value factor = builder.load(Op::broadcast, {Pointer::scales, 4 * layout.reciprocals_at()});
  const Value excess = round_key(builder, {builder, format, variant.width}, factor);
  if (variant.winograd) measures.keep(excess);
  builder.advance(Pointer::expanded, 4 * layout.key_pairs(variant.width));
  builder.advance(Pointer::scales, 4);
  builder.load(Op::step, {Pointer::weights});
  builder.end_loop();
  // Twice an excess is at most the square of the row's length, and so it has not wrapped.
  if (variant.winograd) {
    builder.store({Pointer::scales, 4 * (layout.key_excesses_at() - kWordStep)},
                  builder.shift(Op::shift_signed32, measures.fold(Op::add32), 1));
  }
  builder.end_loop();
}

void emit_round_values(Builder& builder, const Format& format, const AttentionVariant& variant) {
  const WordLayout layout = {builder.target().lanes(), variant.tile};
  const Measures measures(builder);
  const auto keep_largest = [&](Value largest, Value values) {
    return builder.accumulate(Op::max32, largest, magnitude(builder, values));
  };
  const auto scales = [&] {
    const Value exact = builder(Op::multiply_float, measures.fold(Op::max32),
                                builder.splat_float(1 / kLargestValueWord));
    return builder(Op::max_float, builder.splat_float(kLeastValueScale), exact);
  };
  find_scales(builder, &format, variant, measures,
              {keep_largest, Op::max32, scales, layout.value_scales_at()});

  const int row_bytes = 4 * WordLayout::value_row(variant.width);
  const auto factor = [&](int row) {
    return builder.load(Op::broadcast, {Pointer::scales, 4 * (layout.reciprocals_at() + row)});
  };
  builder.loop(kEachGroup);
  builder.advance(Pointer::expanded, row_bytes);
  builder.loop(kWordStep / 2);
  PaddedRow first(builder, &format, variant.width, 0);
  PaddedRow second(builder, &format, variant.width, 1);
  for (int i = 0; i < first.vectors(); ++i) {
    const Value low = first[i];
    builder.store({Pointer::expanded, 4 * i * layout.lanes},
                  round_to_pairs(builder, low, factor(0), second[i], factor(1)));
  }
  builder.advance(Pointer::expanded, row_bytes);
  builder.advance(Pointer::scales, 4 * 2);
  for (int row = 0; row < 2; ++row) builder.load(Op::step, {Pointer::weights});
  builder.end_loop();
  if (variant.winograd) sum_value_excesses(builder, variant);
  builder.end_loop();
}

}  // namespace qj
