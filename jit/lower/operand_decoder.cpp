#include "jit/lower/operand_decoder.hpp"

#include <algorithm>

#include "jit/lower/table_lookup.hpp"

namespace qj {
namespace {

constexpr int kPermutedBits = 5;

}  // namespace

// An integer form's nodes begin with those of the value.
OperandDecoder::OperandDecoder(Builder& builder, const Format& format, Order order,
                               const DotPlan& plan, int first_row)
    : builder_(builder),
      format_(format),
      plan_(plan),
      nodes_(format.integer_form ? format.integer_form->nodes : format.value),
      fields_(builder, format, order, first_row),
      latest_(nodes_.size()),
      code_path_(choose_code_path()) {}

Value OperandDecoder::decode(Operand operand, int weight) {
  switch (operand) {
    case Operand::weight: return evaluate(format_.root(), weight);
    case Operand::weight_pair: return weight_pair(weight);
    case Operand::float_code: return float_code(weight);
    case Operand::codes: return plan_.scaled_codes ? scaled_codes(weight) : codes(weight);
    case Operand::even_words: return words(weight, 0);
    case Operand::odd_words: return words(weight, 1);
    case Operand::sub_scale:
      return builder_.shift(Op::shift_signed32, sub_scale_words(weight),
                            builder_.target().has_vnni() ? 16 : 0);
    case Operand::scale: return evaluate(format_.integer_form->scale, weight);
    case Operand::offset:
      return plan_.paired_offsets ? offset_words(weight)
                                  : evaluate(*format_.integer_form->offset, weight);
    default: return evaluate(*format_.integer_form->offset_scale, weight);
  }
}

// The same roundings as the interpreter's, so the same values.
Value OperandDecoder::evaluate(int node, int weight) {
  Known& known = latest_[node];
  if (known.span == 0) {
    known.span = format_.span(nodes_, node);
    known.fusion = find_fusion(format_, nodes_, node);
  }
  const int first_weight = weight / known.span * known.span;
  if (known.first_weight == first_weight) return known.value;
  known.first_weight = first_weight;

  const Node& n = nodes_[node];
  if (n.kind == Node::Kind::constant) return known.value = builder_.splat_float(n.constant);
  if (n.kind == Node::Kind::field)
    return known.value = fields_.value(format_.fields[n.left], weight);
  if (known.fusion) {
    const auto [fine, factor, addend, addend_is_scaled, negates] = *known.fusion;
    const Value code = evaluate(fine, weight);
    const Value scale = evaluate(factor, weight);
    Value offset = evaluate(addend, weight);
    if (addend_is_scaled) offset = builder_(Op::multiply_float, offset, scale);
    if (negates) offset = builder_(Op::bit_xor, offset, builder_.splat_float(-0.0F));
    return known.value = builder_(Op::scale_add, code, scale, offset);
  }
  const Value left = evaluate(n.left, weight);
  const Value right = evaluate(n.right, weight);
  const Op op = n.kind == Node::Kind::add        ? Op::add_float
                : n.kind == Node::Kind::subtract ? Op::subtract_float
                                                 : Op::multiply_float;
  return known.value = builder_(op, left, right);
}

Value OperandDecoder::weight_pair(int weight) {
  const Node& root = nodes_[format_.root()];
  if (root.kind == Node::Kind::field) {
    const Field& field = format_.fields[root.left];
    if (field.type == FieldType::bf16) return fields_.code_pair(field, weight);
    if (field.type == FieldType::f16)
      return builder_(Op::halves_to_bfloats, fields_.code_pair(field, weight));
  }
  std::array<std::uint16_t, 32> interleaving{};
  for (int word = 0; word < 32; ++word) interleaving[word] = word / 2 + word % 2 * 16;
  const Value first = evaluate(format_.root(), weight);
  const Value halves = builder_(Op::narrow_to_bfloats, evaluate(format_.root(), weight + 1), first);
  return builder_(Op::permute16, builder_.pattern(std::as_bytes(std::span(interleaving))), halves);
}

OperandDecoder::CodePath OperandDecoder::choose_code_path() const {
  if (!plan_.factoring) return CodePath::evaluated;
  const std::vector<int>& code = plan_.factoring->code;
  const std::vector<int> used = nodes_.fields(code[0]);
  const Field& field = format_.fields[used[0]];
  if (code.size() == 1 && used.size() == 1 && field.columns == 1 && !field.is_computed() &&
      field.width <= kPermutedBits && builder_.target().has(kAvx512)) {
    return CodePath::permuted;
  }
  const IntegerForm& form = *format_.integer_form;
  const bool fits = form.bias <= -INT8_MIN && form.max_code - form.bias <= INT8_MAX;
  const bool is_same = std::ranges::is_permutation(code, form.code_factors) && !form.lift &&
                       form.rounded_levels.empty();
  return fits && is_same ? CodePath::top_byte : CodePath::evaluated;
}

float OperandDecoder::code_unit() const {
  return code_path_ == CodePath::top_byte ? 0x1p-24F * format_.integer_form->step : 1;
}

Value OperandDecoder::float_code(int weight) {
  const std::vector<int>& code = plan_.factoring->code;
  if (code_path_ == CodePath::top_byte) {
    // At the top of a lane, a byte needs no extending of its sign.
    const int byte = weight % kQuad;
    const Value quad = signed_codes(weight - byte);
    return builder_(Op::int_to_float, byte == 0 ? builder_.shift(Op::shift_left32, quad, 24)
                                      : byte == 3
                                          ? builder_(Op::bit_and, quad, builder_.splat(0xFF000000))
                                          : builder_.move_bytes(quad, {-1, -1, -1, byte}));
  }
  if (code_path_ == CodePath::permuted) {
    // The table repeats, so that higher bits do not matter.
    const Field& field = format_.fields[nodes_.fields(code[0])[0]];
    std::vector<float> table(std::max(1 << field.width, builder_.target().lanes()));
    std::vector<float> field_values(format_.fields.size());
    for (std::size_t index = 0; index < table.size(); ++index) {
      std::ranges::fill(field_values, field.decode(index % (1U << field.width), 0));
      table[index] = nodes_.evaluate(code[0], field_values);
    }
    return look_up_floats(builder_, table, fields_.low_bits(field, weight));
  }
  Value product = kNoValue;
  for (const int factor : code)
    product = builder_.accumulate(Op::multiply_float, product, evaluate(factor, weight));
  return product;
}

Value OperandDecoder::signed_codes(int weight) {
  const IntegerForm& form = *format_.integer_form;
  if (form.flip == 0x80 && form.bias == 0x80 && form.code_fields.size() == 1)
    return fields_.level_quad(format_.fields[form.code_fields[0]], weight, 1);
  const Value biased = codes(weight);
  return form.bias == 0 ? biased : builder_(Op::subtract8, biased, builder_.splat8(form.bias));
}

Value OperandDecoder::negated_codes(int weight) {
  const IntegerForm& form = *format_.integer_form;
  const auto quad = [&](int place) {
    return fields_.level_quad(format_.fields[form.code_fields[place]], weight, 1);
  };
  const Value ones = builder_(Op::subtract8, builder_.splat(0), quad(*form.negator));
  const Value complement = builder_(Op::bit_xor, quad(1 - *form.negator), ones);
  return builder_(Op::add8, builder_(Op::subtract8, complement, ones), builder_.splat8(form.bias));
}

Value OperandDecoder::indexed_codes(int weight) {
  const IntegerForm& form = *format_.integer_form;
  Value index = kNoValue;
  int bits = 0;
  for (const int id : form.code_fields) {
    const Value levels = fields_.level_quad(format_.fields[id], weight, 1, bits);
    index = builder_.join_bits(index, levels);
    bits += format_.fields[id].level_bits();
  }
  if (!form.codes.empty()) return look_up_bytes(builder_, form.codes, index);
  return form.flip != 0 ? builder_(Op::bit_xor, index, builder_.splat8(form.flip)) : index;
}

Value OperandDecoder::codes(int weight) {
  const IntegerForm& form = *format_.integer_form;
  const Value code = form.negator ? negated_codes(weight) : indexed_codes(weight);
  if (!form.lift) return code;
  const auto [flags, byte] = fields_.level_byte(format_.fields[form.lift->field], weight);
  const Value lifts = builder_(Op::multiply16, flags, builder_.splat16(form.lift->steps));
  return builder_(Op::add8, code, builder_.move_bytes(lifts, {byte, byte, byte, byte}));
}

Value OperandDecoder::words(int weight, int first) {
  const IntegerForm& form = *format_.integer_form;
  Value pair = builder_.move_bytes(codes(weight), {first, -1, first + 2, -1});
  if (form.bias != 0) pair = builder_(Op::add16, pair, builder_.splat16(-form.bias));
  return form.sub_scale ? builder_(Op::multiply16, pair, sub_scale_words(weight)) : pair;
}

// Two codes are multiplied as one word. Each result fits its byte, so the carries cancel.
Value OperandDecoder::scaled_codes(int weight) {
  const int bias = format_.integer_form->bias;
  const Value scale = sub_scale_words(weight);
  const Value products = builder_(Op::multiply16, codes(weight), scale);
  if (bias == 0 && plan_.bias == 0) return products;
  const Value scaled_bias = builder_(Op::multiply16, scale, builder_.splat16(-0x101 * bias));
  return builder_(Op::add16, products,
                  builder_(Op::add16, scaled_bias, builder_.splat8(plan_.bias)));
}

Value OperandDecoder::offset_words(int weight) {
  const Field& field = format_.fields[nodes_[*format_.integer_form->offset].left];
  const auto [first, low] = fields_.level_byte(field, weight);
  const auto [second, high] = fields_.level_byte(field, weight + plan_.offset_span);
  if (first == second) return builder_.move_bytes(first, {low, -1, high, -1});
  const Value low_word = builder_.unsigned_byte(first, low);
  return builder_(Op::bit_or, low_word, builder_.move_bytes(second, {-1, -1, high, -1}));
}

Value OperandDecoder::sub_scale_words(int weight) {
  const auto [id, multiply, add, sign] = *format_.integer_form->sub_scale;
  const Field& field = format_.fields[id];
  const auto [levels, byte] = fields_.level_byte(field, weight);
  Value scale = kNoValue;
  if (field.type == FieldType::sint) {
    const Value high = builder_.move_bytes(levels, {-1, byte, -1, byte});
    scale =
        builder_.shift(Op::shift_signed16, builder_.shift(Op::shift_left16, high, 8 - field.width),
                       16 - field.width);
  } else {
    scale = builder_.move_bytes(levels, {byte, -1, byte, -1});
  }
  if (multiply == 2) scale = builder_(Op::add16, scale, scale);
  if (multiply != 1 && multiply != 2)
    scale = builder_(Op::multiply16, scale, builder_.splat16(multiply));
  if (add != 0) scale = builder_(Op::add16, scale, builder_.splat16(add));
  if (!sign) return scale;
  const auto [flags, own] = fields_.level_byte(format_.fields[*sign], weight);
  const Value flag = builder_.move_bytes(flags, {own, -1, own, -1});
  const Value minus_twice = builder_(Op::multiply16, flag, builder_.splat16(-2));
  return builder_(Op::multiply16, scale, builder_(Op::add16, minus_twice, builder_.splat16(1)));
}

}  // namespace qj
