// A descriptor's value, regrouped for integer dot products:
//
//   weight = scale * sub_scale * (code - bias) + offset_scale * offset
//
// `code` is an unsigned byte that changes from weight to weight, `sub_scale` a small integer, and
// the other three are floats. All but the code hold for whole quads of weights.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/descriptor/expression.hpp"

namespace qj {

struct Format;

// Without VNNI, greater codes need two multiplications, or a pair of products could saturate.
inline constexpr int kMostNarrowCode = INT16_MAX / (2 * 127);

// multiply * field + add, for an integer field of at most 8 bits.
struct SubScale {
  int field = 0;
  int multiply = 1;
  int add = 0;
  // A field of one bit that negates it, and holds for as many weights or more.
  std::optional<int> sign;
};

// A field of one bit that adds `steps` to the codes of whole quads.
struct Lift {
  int field = 0;
  int steps = 0;
};

struct IntegerForm {
  std::vector<int> code_fields;     // their level indices, joined low bits first, are the index
  std::vector<std::uint8_t> codes;  // code by index; if empty, code = index ^ flip
  std::uint8_t flip = 0;
  // If `codes` is bias + one field's level, negated by a field of one bit: that one's place in
  // `code_fields`.
  std::optional<int> negator;
  std::optional<Lift> lift;
  int bias = 0;
  int max_code = 0;  // with the lift
  // If a codebook of floats had to be rounded: the values that its field then takes.
  std::vector<float> rounded_levels;

  std::optional<SubScale> sub_scale;

  Expression nodes;
  std::vector<int> code_factors;  // their product is step * (code - bias), without the lift
  float step = 0;                 // a factor of `scale`
  int scale = 0;
  std::optional<int> offset;
  std::optional<int> offset_scale;  // holds for a whole group

  int group = 0;  // activations that share a scale

  bool has_wide_codes() const { return max_code > kMostNarrowCode || bias > kMostNarrowCode; }
};

// Nothing if the value has no such form; the exact kernel then serves i8 as well.
std::optional<IntegerForm> find_integer_form(const Format& format);

}  // namespace qj
