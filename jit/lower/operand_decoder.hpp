// Emits what the multiplier needs of W, for one vector of rows and one unit.
#pragma once

#include <vector>

#include "jit/lower/dot_plan.hpp"
#include "jit/lower/field_decoder.hpp"
#include "jit/lower/fusion.hpp"

namespace qj {

// What is multiplied by x comes first: a weight, a pair of them in bf16, the code of a Factoring,
// and the codes of an IntegerForm. The rest are that form's other parts.
enum class Operand {
  weight,
  weight_pair,
  float_code,
  codes,
  even_words,
  odd_words,
  sub_scale,
  scale,
  offset,
  offset_scale
};

class OperandDecoder {
 public:
  OperandDecoder(Builder& builder, const Format& format, Order order, const DotPlan& plan,
                 int first_row);

  // `codes` is a quad of bytes, scaled if the plan says so. `sub_scale` fills both halves of a
  // lane, or with VNNI the whole. Words are sub_scale * (code - bias) for every other weight of a
  // quad. A paired offset is two words: that of `weight`, and the next.
  Value decode(Operand operand, int weight);
  Value evaluate(int node, int weight);
  // What a float_code must be multiplied by, a power of two.
  float code_unit() const;

 private:
  struct Known {
    int first_weight = -1;
    int span = 0;
    Value value = kNoValue;
    std::optional<Fusion> fusion;
  };

  // How the code of a Factoring becomes a float.
  enum class CodePath { evaluated, permuted, top_byte };

  CodePath choose_code_path() const;
  Value float_code(int weight);
  Value signed_codes(int weight);
  Value weight_pair(int weight);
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
  CodePath code_path_;
};

}  // namespace qj
