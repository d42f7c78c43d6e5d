#include "jit/lower/factored_multiplier.hpp"

namespace qj {
namespace {

// The products of one group.
class FactoredGroup {
 public:
  FactoredGroup(Builder& builder, const DotPlan& plan, int rows, int first_weight)
      : builder_(builder),
        plan_(plan),
        rows_(rows),
        first_weight_(first_weight),
        start_(first_weight / plan.group * rows * plan.group_bytes()) {}

  void multiply(OperandSource& source, std::span<OperandDecoder> decoders) {
    const auto vectors = static_cast<int>(decoders.size());
    Values totals(rows_ * decoders.size(), kNoValue);
    for (int run = 0; run < plan_.group / plan_.run; ++run) {
      const Values sums = sum_codes(source, vectors, run);
      for (int i = 0; i < std::ssize(sums); ++i) {
        const Value sum = take_steps(sums[i], decoders[i % vectors], i / vectors, run);
        totals[i] = builder_.accumulate(Op::add_float, totals[i], sum);
      }
    }
    for (int i = 0; i < std::ssize(totals); ++i) {
      const Address sum = {Pointer::sums, i * builder_.target().vector_bytes()};
      builder_.store(sum, builder_.multiply_add(builder_.load(Op::load_state, sum), totals[i],
                                                in_tail(i / vectors, 0)));
    }
  }

 private:
  Value activation(int offset) {
    return builder_.load(Op::broadcast, {Pointer::activations, start_ + offset});
  }
  Value in_tail(int row, int index) {
    return activation(rows_ * plan_.stretch_bytes + row * plan_.tail_bytes + 4 * index);
  }

  Values sum_codes(OperandSource& source, int vectors, int run) {
    const int outputs = rows_ * vectors;
    std::vector<Values> chains(std::max(1, kChains / outputs), Values(outputs, kNoValue));
    for (int k = run * plan_.run; k < (run + 1) * plan_.run; ++k) {
      const Values codes = source.next(Operand::float_code, first_weight_ + k);
      Values& sums = chains[k % chains.size()];
      for (int i = 0; i < outputs; ++i) {
        sums[i] = builder_.multiply_add(
            sums[i], activation(i / vectors * plan_.stretch_bytes + 4 * k), codes[i % vectors]);
      }
    }
    Values totals(outputs, kNoValue);
    for (const Values& sums : chains) {
      for (int i = 0; i < outputs; ++i)
        totals[i] = builder_.accumulate(Op::add_float, totals[i], sums[i]);
    }
    return totals;
  }

  Value take_steps(Value sum, OperandDecoder& decoder, int row, int run) {
    if (decoder.code_unit() != 1)
      sum = builder_(Op::multiply_float, sum, builder_.splat_float(decoder.code_unit()));
    for (const auto& [kind, node, node_is_left] : plan_.factoring->steps) {
      Value value = decoder.evaluate(node, first_weight_ + run * plan_.run);
      if (kind == Node::Kind::subtract) {
        Value& negated = node_is_left ? sum : value;
        negated = builder_(Op::bit_xor, negated, builder_.splat_float(-0.0F));
      }
      sum = kind == Node::Kind::multiply ? builder_(Op::multiply_float, sum, value)
                                         : builder_.multiply_add(sum, in_tail(row, 1 + run), value);
    }
    return sum;
  }

  Builder& builder_;
  const DotPlan& plan_;
  int rows_;
  int first_weight_;
  int start_;  // in bytes from Pointer::activations
};

}  // namespace

void multiply_factored(Builder& builder, const Format& format, const DotPlan& plan,
                       OperandSource& source, std::span<OperandDecoder> decoders, int rows,
                       int trip) {
  builder.repeat(format.unit_weights / trip, [&](int index) {
    for (int k = index * trip; k < (index + 1) * trip; k += plan.group)
      FactoredGroup(builder, plan, rows, k).multiply(source, decoders);
  });
}

}  // namespace qj
