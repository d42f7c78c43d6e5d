// The softmax of one bundle, in three passes over its dots, each of which overwrites them.
#include <array>
#include <cmath>
#include <cstddef>

#include "jit/attention/scores.hpp"
#include "jit/attention/steps.hpp"
#include "jit/attention/word_plan.hpp"

namespace qj {
namespace {

class WordSoftmax {
 public:
  WordSoftmax(Builder& builder, const AttentionVariant& variant)
      : builder_(builder), variant_(variant), layout_{builder.target().lanes(), variant.tile} {
    builder.reserve_totals(kTotals);
  }

  void take_scores() const {
    set(kLargest, state(offsetof(BundleState, largest)));
    builder_.loop(kEachGroup);
    const Value scale =
        builder_.load(Op::load, {Pointer::states, offsetof(BundleState, query_scales)});
    Step scores;
    for (int p = 0; p < kWordStep; ++p) {
      const Value dot = builder_(Op::multiply_float, builder_(Op::int_to_float, read(p)),
                                 builder_.load(Op::broadcast, {Pointer::scales, 4 * p}));
      scores[p] = score_of(builder_, variant_, dot, scale, vector_at(Pointer::biases, p));
      builder_.store(vector_at(Pointer::scores, p), scores[p]);
    }
    gather(kLargest, Op::max_float, scores);
    if (variant_.biased) builder_.advance(Pointer::biases, kWordStep * vector_bytes());
    builder_.advance(Pointer::scales, 4 * kWordStep);
    end_pass();
    builder_.load(Op::rewind, {Pointer::scales});
  }

  // Each is multiplied by the scale of its row of V.
  void take_weights() const {
    for (const Total total : {kWeights, kHeaviest, kScaledWeights}) set(total, builder_.splat(0));
    builder_.loop(kEachGroup);
    const Value largest = get(kLargest);
    Step weights;
    for (int p = 0; p < kWordStep; ++p) weights[p] = builder_(Op::subtract_float, read(p), largest);
    exponentiate(builder_, weights, Precision::of_words);
    Step scaled;
    for (int p = 0; p < kWordStep; ++p) {
      scaled[p] = builder_(
          Op::multiply_float, weights[p],
          builder_.load(Op::broadcast, {Pointer::scales, 4 * (layout_.value_scales_at() + p)}));
      // The scale of a hidden row may be NaN.
      if (variant_.biased) {
        const Value is_hidden =
            builder_(Op::equal32, builder_.load(Op::load, vector_at(Pointer::biases, p)),
                     builder_.splat_float(-INFINITY));
        scaled[p] = builder_(Op::and_not, is_hidden, scaled[p]);
      }
      builder_.store(vector_at(Pointer::scores, p), scaled[p]);
    }
    gather(kWeights, Op::add_float, weights);
    gather(kHeaviest, Op::max_float, scaled);
    gather(kScaledWeights, Op::add_float, scaled);
    if (variant_.biased) builder_.advance(Pointer::biases, kWordStep * vector_bytes());
    builder_.advance(Pointer::scales, 4 * kWordStep);
    end_pass();
  }

  // The mix keeps a mean, since a sum could overflow.
  void update_state() const {
    const auto keep = [&](int member, Value value) {
      builder_.store({Pointer::states, member}, value);
    };
    const auto over = [&](Total total, float limit) {
      return builder_(Op::multiply_float, get(total), builder_.splat_float(1 / limit));
    };
    const Value largest = get(kLargest);
    Value factor = builder_(Op::subtract_float, state(offsetof(BundleState, largest)), largest);
    exponentiate(builder_, {&factor, 1}, Precision::exact);
    const Value earlier = builder_(Op::multiply_float, factor, state(offsetof(BundleState, total)));
    const Value total = builder_(Op::add_float, earlier, get(kWeights));
    // A total is under 1 only while it is zero.
    const Value divisor = builder_(Op::max_float, builder_.splat_float(1), total);
    const Value by_word = builder_(Op::max_float, over(kHeaviest, kLargestWeightWord),
                                   builder_.splat_float(kLeastUnit));
    const Value unit = builder_(Op::max_float, by_word, over(kScaledWeights, kLargestWeightSum));
    set(kFactor, builder_(Op::divide_float, builder_.splat_float(1), unit));
    keep(offsetof(BundleState, largest), largest);
    keep(offsetof(BundleState, total), total);
    keep(offsetof(BundleState, kept), builder_(Op::divide_float, earlier, divisor));
    keep(offsetof(BundleState, gain), builder_(Op::divide_float, unit, divisor));
  }

  void round_weights() const {
    if (variant_.winograd) set(kExcess, builder_.splat(0));
    builder_.loop(kEachGroup);
    const Value factor = get(kFactor);
    std::array<Value, kWordStep / 2> pairs{};
    Value excess = kNoValue;
    for (int i = 0; i < kWordStep / 2; ++i) {
      const Value low = read(2 * i);
      pairs[i] = round_to_pairs(builder_, low, factor, read(2 * i + 1), factor);
      builder_.store(vector_at(Pointer::probabilities, i), pairs[i]);
      if (i % 2 == 1) excess = builder_.add_pair_products(excess, pairs[i - 1], pairs[i]);
    }
    if (variant_.winograd) builder_.on_total(Op::add_to_total32, kExcess, excess);
    builder_.advance(Pointer::probabilities, kWordStep / 2 * vector_bytes());
    builder_.advance(Pointer::scores, kWordStep * vector_bytes());
    builder_.end_loop();
    if (variant_.winograd)
      builder_.store({Pointer::states, offsetof(BundleState, weight_excesses)}, get(kExcess));
  }

 private:
  // The last pass takes over two of them.
  enum Total { kLargest, kWeights, kHeaviest, kScaledWeights, kTotals, kFactor = 0, kExcess = 1 };
  using Step = std::array<Value, kWordStep>;

  int vector_bytes() const { return builder_.target().vector_bytes(); }
  Address vector_at(Pointer pointer, int index) const { return {pointer, index * vector_bytes()}; }
  Value read(int p) const { return builder_.load(Op::load_carried, vector_at(Pointer::scores, p)); }
  Value state(int member) const { return builder_.load(Op::load_state, {Pointer::states, member}); }
  Value get(Total total) const { return builder_.on_total(Op::total, total); }
  void set(Total total, Value value) const { builder_.on_total(Op::set_total, total, value); }
  void gather(Total total, Op op, const Step& values) const {
    const Value of_step = fold(builder_, op, values);
    set(total, builder_(op, get(total), of_step));
  }
  void end_pass() const {
    builder_.advance(Pointer::scores, kWordStep * vector_bytes());
    builder_.end_loop();
    builder_.load(Op::rewind, {Pointer::scores});
    if (variant_.biased) builder_.load(Op::rewind, {Pointer::biases});
  }

  Builder& builder_;
  const AttentionVariant& variant_;
  WordLayout layout_;
};

}  // namespace

void emit_word_softmax(Builder& builder, const AttentionVariant& variant) {
  const WordSoftmax softmax(builder, variant);
  softmax.take_scores();
  softmax.take_weights();
  softmax.update_state();
  softmax.round_weights();
}

}  // namespace qj
