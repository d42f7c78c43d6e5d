// Emits what the multiplier needs of W, for one vector of rows and one unit.
#pragma once

#include <vector>

#include "jit/lower/dot_plan.hpp"
#include "jit/lower/field_decoder.hpp"
#include "jit/lower/fusion.hpp"

namespace qj {

// The weight itself, or a part of the format's IntegerForm.
enum class Operand { weight, codes, even_words, odd_words, sub_scale, scale, offset, offset_scale };

class OperandDecoder {
 public:
  OperandDecoder(Builder& builder, const Format& format, Order order, const DotPlan& plan,
                 int first_row);

  // `codes` is a quad of bytes, scaled if the plan says so. `sub_scale` fills both halves of a
  // lane, or with VNNI the whole. Words are sub_scale * (code - bias) for every other weight of a
  // quad. A paired offset is two words: that of `weight`, and the next.
  Value decode(Operand operand, int weight);

 private:
  struct Known {
    int first_weight = -1;
    int span = 0;
    Value value = kNoValue;
    std::optional<Fusion> fusion;
  };

  Value evaluate(int node, int weight);
  Value negated_codes(int weight);
  Value indexed_codes(int weight);
  Value codes(int weight);
  Value words(int weight, int first);
  Value scaled_codes(int weight);
  Value offset_words(int weight);
  Value sub_scale_words(int weight);

  Builder& builder_;
  const Format& format_;
  const DotPlan& plan_;
  const Expression& nodes_;
  FieldDecoder fields_;
  std::vector<Known> latest_;  // by node
};

}  // namespace qj
