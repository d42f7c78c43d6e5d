#include <cstddef>

#include "jit/attention/scores.hpp"
#include "jit/attention/steps.hpp"

namespace qj {
namespace {

Value take_score(Builder& builder, const AttentionVariant& variant, int position) {
  const Address place = {Pointer::scores, 4 * (position % kPanelRows), position / kPanelRows};
  const Value dot = builder.load(Op::load_state, place);
  builder.store(place, builder.splat(0));
  const Value scale =
      builder.load(Op::broadcast, {Pointer::settings, offsetof(ScoreSettings, scale)});
  return score_of(builder, variant, dot, scale, {Pointer::biases, 4 * position});
}

}  // namespace

void emit_softmax(Builder& builder, const AttentionVariant& variant) {
  const int lanes = builder.target().lanes();
  const Address largest_place = {Pointer::states, offsetof(SoftmaxState, largest)};
  const Address sums_place = {Pointer::states, offsetof(SoftmaxState, sums)};
  builder.loop(kEachGroup);
  std::vector<Value> values;
  for (int position = 0; position < variant.tile; position += lanes)
    values.push_back(take_score(builder, variant, position));

  const Value before = builder.load(Op::load_state, largest_place);
  const Value largest =
      builder(Op::max_float, before,
              fold_lanes(builder, Op::max_float, fold(builder, Op::max_float, values), 1));
  builder.store(largest_place, largest);
  values.push_back(before);
  for (Value& value : values) value = builder(Op::subtract_float, value, largest);
  exponentiate(builder, values, Precision::exact);
  const Value factor = values.back();
  values.pop_back();
  for (int i = 0; i < std::ssize(values); ++i)
    builder.store({Pointer::probabilities, 4 * i * lanes}, values[i]);
  builder.store({Pointer::states, offsetof(SoftmaxState, factor)}, factor);
  const Value added = fold(builder, Op::add_float, values);
  builder.store(sums_place,
                builder(Op::multiply_add, added, factor, builder.load(Op::load_state, sums_place)));

  builder.advance(Pointer::scores, 4 * kPanelRows);
  builder.advance(Pointer::probabilities, 4 * variant.tile);
  builder.advance(Pointer::states, sizeof(SoftmaxState));
  if (variant.biased) builder.advance(Pointer::biases, 4 * variant.tile);
  builder.end_loop();
}

}  // namespace qj
