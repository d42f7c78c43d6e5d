// A step of K or V is rounded in passes, since one row alone is a long chain of dependencies: each
// row is decoded and measured lane by lane, then all get their scales, and then each is rounded.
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

// What one pass leaves for the next: the rows' vectors, a measure of each, and their factors.
class StepOfRows {
 public:
  StepOfRows(Builder& builder, int width)
      : builder_(builder),
        width_(width),
        lanes_(builder.target().lanes()),
        vectors_(ceil_div(width, lanes_)),
        row_bytes_((vectors_ + 1) * builder.target().vector_bytes()) {
    for (int i = 0; i < kWordStep * (vectors_ + 1) + 1; ++i) builder.allocate_local();
  }

  int vectors() const { return vectors_; }
  // These are for a loop that takes `rows` in each trip, or with 0 for none.
  Address vector(int row, int index, int rows) const {
    return {Pointer::locals, row * row_bytes_ + 4 * index * lanes_, 0, rows * row_bytes_};
  }
  Address measure(int row, int rows) const { return vector(row, vectors_, rows); }
  Address factor(int row, int rows) const {
    return {Pointer::locals, kWordStep * row_bytes_ + 4 * row, 0, 4 * rows};
  }

  // A measure is summed in two chains, which `join` joins. Without a format, the rows are floats.
  void decode(const Format* format, const std::function<Value(Value, Value)>& add_to_measure,
              Op join) const {
    builder_.loop(kWordStep);
    std::optional<RowDecoder> decoder;
    if (format != nullptr) decoder.emplace(builder_, *format, width_);
    std::vector<Value> chains(std::min(vectors_, 2), kNoValue);
    for (int i = 0; i < vectors_; ++i) {
      const Value values =
          within_width(decoder ? decoder->decode(i * lanes_)
                               : builder_.load(Op::load, {Pointer::weights, 4 * i * lanes_}),
                       i);
      builder_.store(vector(0, i, 1), values);
      chains[i % 2] = add_to_measure(chains[i % 2], values);
    }
    builder_.store(measure(0, 1), fold(builder_, join, chains));
    builder_.load(Op::step, {Pointer::weights});
    builder_.end_loop();
  }

  // Joins all lanes of each row's measure. The first lanes of the result hold the rows in order.
  Value fold_measures(Op op) const {
    const auto of_two = [&](int row) {
      const Value a = builder_.load(Op::load, measure(row, 0));
      return join_across32(builder_, op, a, builder_.load(Op::load, measure(row + 1, 0)));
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

  // They go `offset` floats after Pointer::scales.
  void set_scales(int offset, Value scales) const {
    builder_.store({Pointer::scales, 4 * offset}, scales);
    builder_.store(factor(0, 0), builder_(Op::divide_float, builder_.splat_float(1), scales));
  }

 private:
  Value within_width(Value values, int index) const {
    if ((index + 1) * lanes_ <= width_) return values;
    std::vector<int> present(lanes_);
    std::fill_n(present.begin(), width_ % lanes_, -1);
    return builder_(Op::bit_and, values, builder_.pattern(std::as_bytes(std::span(present))));
  }

  Builder& builder_;
  int width_;
  int lanes_;
  int vectors_;
  int row_bytes_;
};

// From each lane's sum of squares. No value is larger than the length of its lane, which spares a
// search for the largest.
Value key_scales(Builder& builder, const StepOfRows& rows) {
  const auto over_square = [&](Op op, float limit) {
    return builder(Op::multiply_float, rows.fold_measures(op),
                   builder.splat_float(1 / (limit * limit)));
  };
  const Value by_word = builder(Op::max_float, over_square(Op::max_float, kLargestKeyWord),
                                builder.splat_float(kLeastKeyScale * kLeastKeyScale));
  // With few lanes, that bounds the row's length too.
  if (builder.target().lanes() * kLargestKeyWord * kLargestKeyWord <= kLongestKey * kLongestKey)
    return builder(Op::root_float, by_word);
  return builder(Op::root_float,
                 builder(Op::max_float, by_word, over_square(Op::add_float, kLongestKey)));
}

// In Winograd's form, it leaves as the measure each product of neighbouring pairs, twice.
void round_key(Builder& builder, const StepOfRows& rows, const AttentionVariant& variant) {
  const Value factor = builder.load(Op::broadcast, rows.factor(0, 1));
  const auto read = [&](int i) {
    return i < rows.vectors() ? builder.load(Op::load, rows.vector(0, i, 1)) : builder.splat(0);
  };
  Value excess = kNoValue;
  for (int i = 0; i < rows.vectors(); i += 2) {
    const Value words = round_to_pairs(builder, read(i), factor, read(i + 1), factor);
    builder.store({Pointer::expanded, i / 2 * builder.target().vector_bytes()}, words);
    const Value partners = move_lanes(builder, words, [](int lane) { return lane ^ 1; });
    excess = builder.add_pair_products(excess, words, partners);
  }
  if (variant.winograd) builder.store(rows.measure(0, 1), excess);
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
  const StepOfRows rows(builder, variant.width);
  builder.loop(kEachGroup);
  rows.decode(
      format, [&](Value sum, Value values) { return builder.multiply_add(sum, values, values); },
      Op::add_float);
  rows.set_scales(0, key_scales(builder, rows));
  builder.loop(kWordStep);
  round_key(builder, rows, variant);
  builder.advance(Pointer::expanded, 4 * layout.key_pairs(variant.width));
  builder.end_loop();
  // Twice an excess is at most the square of the row's length, and so it has not wrapped.
  if (variant.winograd) {
    builder.store({Pointer::scales, 4 * layout.key_excesses_at()},
                  builder.shift(Op::shift_signed32, rows.fold_measures(Op::add32), 1));
  }
  builder.advance(Pointer::scales, 4 * kWordStep);
  builder.end_loop();
}

void emit_round_values(Builder& builder, const Format& format, const AttentionVariant& variant) {
  const WordLayout layout = {builder.target().lanes(), variant.tile};
  const int row_bytes = 4 * WordLayout::value_row(variant.width);
  const StepOfRows rows(builder, variant.width);
  builder.loop(kEachGroup);
  // Magnitudes are compared as integers, among which NaN is the largest.
  rows.decode(
      &format,
      [&](Value largest, Value values) {
        return builder.accumulate(Op::max32, largest,
                                  builder(Op::bit_and, values, builder.splat(INT32_MAX)));
      },
      Op::max32);
  const Value scales = builder(Op::multiply_float, rows.fold_measures(Op::max32),
                               builder.splat_float(1 / kLargestValueWord));
  rows.set_scales(layout.value_scales_at(),
                  builder(Op::max_float, builder.splat_float(kLeastValueScale), scales));
  builder.advance(Pointer::expanded, row_bytes);
  builder.loop(kWordStep / 2);
  const auto factor = [&](int row) { return builder.load(Op::broadcast, rows.factor(row, 2)); };
  for (int i = 0; i < rows.vectors(); ++i) {
    const auto read = [&](int row) { return builder.load(Op::load, rows.vector(row, i, 2)); };
    builder.store({Pointer::expanded, 4 * i * layout.lanes},
                  round_to_pairs(builder, read(0), factor(0), read(1), factor(1)));
  }
  builder.advance(Pointer::expanded, row_bytes);
  builder.end_loop();
  if (variant.winograd) sum_value_excesses(builder, variant);
  builder.advance(Pointer::scales, 4 * kWordStep);
  builder.end_loop();
}

}  // namespace qj
