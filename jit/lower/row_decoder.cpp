#include "jit/lower/row_decoder.hpp"

#include <algorithm>

#include "jit/lower/computed_codes.hpp"
#include "jit/lower/numbers.hpp"
#include "jit/lower/table_lookup.hpp"

namespace qj {

int row_bytes_of(const Format& format, int width) {
  return format.header_bytes + width / format.block_weights * format.block_bytes;
}

RowDecoder::RowDecoder(Builder& builder, const Format& format, int width, int row)
    : builder_(builder),
      format_(format),
      width_(width),
      bits_(builder, row_bytes_of(format, width), row) {}

Value RowDecoder::decode(int first) {
  std::vector<Reading> readings;
  std::vector<Value> values;
  std::vector<std::size_t> varying;
  for (const Field& field : format_.fields) {
    if (!readings.emplace_back(read(field, first)).is_uniform) varying.push_back(values.size());
    values.push_back(field_value(field, readings.back()));
  }
  if (varying.size() != 1 || !fits_a_permute(format_.fields[varying[0]])) return evaluate(values);

  // Where one short code alone varies, the value is worked out for each code, once for a whole
  // block, and then looked up. The table repeats, so that higher bits do not matter.
  const Field& field = format_.fields[varying[0]];
  const std::size_t lanes = builder_.target().lanes();
  const auto table_from = [&](std::size_t code) {
    std::vector<float> table(lanes);
    for (float& entry : table) entry = field.decode(code++ % (1U << field.width), 0);
    values[varying[0]] = builder_.pattern(std::as_bytes(std::span(table)));
    return evaluate(values);
  };
  const Value low = table_from(0);
  const Value index = bits_.low_bits(readings[varying[0]].cells);
  if (1U << field.width <= lanes) return builder_(Op::permute32, index, low);
  return builder_(Op::permute_two32, index, low, table_from(lanes));
}

bool RowDecoder::fits_a_permute(const Field& field) const {
  return field.columns == 1 && field.width <= (builder_.target().has(kAvx512) ? 5 : 3);
}

RowDecoder::Reading RowDecoder::read(const Field& field, int first) const {
  Reading reading;
  for (int lane = 0; lane < builder_.target().lanes(); ++lane) {
    const int weight = std::min(first + lane, width_ - 1);
    const EntryPlace place = format_.place(field, weight % format_.unit_weights);
    const int block = format_.header_bytes + weight / format_.unit_weights * format_.unit_bytes +
                      place.byte_offset;
    const auto [cell, origin] = reading.cells.emplace_back(
        PlacedCell{place.cell, field.scope == Scope::row ? 0 : 8 * block});
    reading.columns.push_back(place.column);
    reading.is_uniform &= cell == reading.cells[0].cell && origin == reading.cells[0].origin &&
                          place.column == reading.columns[0];
  }
  return reading;
}

Value RowDecoder::field_value(const Field& field, const Reading& reading) {
  if (field.type == FieldType::f16) {
    if (const auto half = bits_.as_array(reading.cells, 2, 0))
      return builder_.load(Op::broadcast_half, *half);
  }
  if (field.type == FieldType::sint) {
    const auto bytes = bits_.as_array(reading.cells, 1, 1);
    return builder_(Op::int_to_float,
                    bytes ? builder_.load(Op::load8_signed, *bytes)
                          : signed_bits(builder_, bits_.low_bits(reading.cells), 0, field.width));
  }
  if (field.is_float())
    return float_value(builder_, field, bits_.codes(reading.cells, field.width));
  if (field.type != FieldType::uint) return look_up(field, reading);
  return builder_(Op::int_to_float, codes(field, reading));
}

Value RowDecoder::codes(const Field& field, const Reading& reading) {
  return emit_steps(builder_, field.computation, bits_.codes(reading.cells, field.width),
                    reading.columns);
}

Value RowDecoder::look_up(const Field& field, const Reading& reading) {
  Value index = codes(field, reading);
  if (field.columns != 1 && !field.is_computed()) {
    index = builder_(Op::add32, builder_(Op::multiply32, index, builder_.splat(field.columns)),
                     builder_.pattern(std::as_bytes(std::span(reading.columns))));
  }
  if (field.values.size() <= 2 * builder_.target().lanes())
    return look_up_floats(builder_, field.values, index);
  const auto [table, is_first_use] = large_tables_.try_emplace(&field);
  if (is_first_use) table->second = builder_.intern(std::as_bytes(std::span(field.values)));
  return builder_.emit({Op::gather_lanes, {index, kNoValue, kNoValue}, 0, table->second});
}

Value RowDecoder::evaluate(std::span<const Value> field_values) {
  std::vector<Value> values;
  for (int id = 0; id <= format_.root(); ++id) {
    const Node& node = format_.value[id];
    const Op op = node.kind == Node::Kind::add        ? Op::add_float
                  : node.kind == Node::Kind::subtract ? Op::subtract_float
                                                      : Op::multiply_float;
    values.push_back(node.kind == Node::Kind::constant ? builder_.splat_float(node.constant)
                     : node.kind == Node::Kind::field
                         ? field_values[node.left]
                         : builder_(op, values[node.left], values[node.right]));
  }
  return values.back();
}

}  // namespace qj
