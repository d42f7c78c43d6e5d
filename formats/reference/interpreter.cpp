#include "formats/reference/interpreter.hpp"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>

#include "formats/half.hpp"
#include "formats/range.hpp"
#include "formats/reference/wide_rounding.hpp"

namespace qj {
namespace {

void combine(Node::Kind kind, const float* left, const float* right, int count, float* result) {
  const auto apply = [&](auto operation) {
    std::transform(left, left + count, right, result, operation);
  };
  if (kind == Node::Kind::add) apply(std::plus());
  if (kind == Node::Kind::subtract) apply(std::minus());
  if (kind == Node::Kind::multiply) apply(std::multiplies());
}

// The instructions take subnormal numbers as zero.
void round_to_bfloats(std::span<float> values) {
  for (float& value : values)
    value = std::abs(value) < FLT_MIN ? 0 : bfloat_to_float(float_to_bfloat(value));
}

}  // namespace

void round_group(std::span<float> group, Activations mode) {
  float largest = 0;
  for (const float x : group) largest = std::max(largest, std::isnan(x) ? INFINITY : std::abs(x));
  const ActivationScale scale(largest, largest_code(mode));
  for (float& x : group) {
    const float steps = x * scale.inverse;
    float rounded = std::rint(steps);
    if (mode == Activations::i16)
      rounded += std::rint((steps - rounded) * kDigitSteps) / kDigitSteps;
    // 127 steps can exceed the largest float by a rounding error.
    x = std::clamp(rounded * scale.scale, -FLT_MAX, FLT_MAX);
  }
}

Interpreter::Interpreter(const Matrix& matrix, Activations mode, std::pmr::memory_resource* memory)
    : matrix_(matrix),
      format_(matrix.format()),
      mode_(format_.effective(mode)),
      header_(format_.header_bytes + kCellSlack, memory),
      unit_(format_.unit_bytes + kCellSlack, memory),
      values_(static_cast<std::size_t>(format_.value.size()) * format_.unit_weights, memory) {}

void Interpreter::decode_field(int index, float* values) const {
  const Field& field = format_.fields[index];
  const bool rounded = mode_ == Activations::i8 && !format_.integer_form->rounded_levels.empty() &&
                       format_.integer_form->code_fields[0] == index;
  const std::uint8_t* bytes = field.scope == Scope::row ? header_.data() : unit_.data();
  for (int weight = 0; weight < format_.unit_weights;) {
    const std::uint8_t* block = bytes + format_.place(field, weight).byte_offset;
    for (const Entry& entry : field.entries) {
      const std::uint32_t code = read_cell(block, field.cells[entry.cell]);
      float value = field.decode(code, entry.column);
      if (rounded) {
        const std::size_t item = field.item(code, entry.column);
        value = format_.integer_form
                    ->rounded_levels[field.level_of.empty() ? item : field.level_of[item]];
      }
      std::fill_n(values + weight, field.span, value);
      weight += field.span;
    }
  }
}

std::span<float> Interpreter::evaluate(std::uint64_t row, std::uint64_t unit) {
  matrix_.read_header(row, header_.data());
  matrix_.read_unit(row, unit, unit_.data());
  const int count = format_.unit_weights;
  for (int index = 0; index < format_.value.size(); ++index) {
    const Node& node = format_.value[index];
    if (node.kind == Node::Kind::constant) {
      std::fill_n(node_values(index), count, node.constant);
    } else if (node.kind == Node::Kind::field) {
      decode_field(node.left, node_values(index));
    } else {
      combine(node.kind, node_values(node.left), node_values(node.right), count,
              node_values(index));
    }
  }
  return {node_values(format_.root()), static_cast<std::size_t>(count)};
}

// Blocks that pad the last unit take part, as what zero bytes decode to.
void Interpreter::round_span(std::uint64_t row, std::uint64_t first_unit) {
  const WideRounding rounding(format_);
  const std::uint64_t end = std::min(first_unit + rounding.span_units, matrix_.stored.units);
  span_.clear();
  for (std::uint64_t unit = first_unit; unit < end; ++unit)
    std::ranges::copy(evaluate(row, unit), std::back_inserter(span_));
  rounding.round_weights(span_, mode_);
  span_start_ = {row, first_unit};
}

std::span<float> Interpreter::stored_values(std::uint64_t row, std::uint64_t unit) {
  if (is_wide(mode_)) {
    const std::uint64_t within = unit % WideRounding(format_).span_units;
    if (span_start_ != std::pair(row, unit - within)) round_span(row, unit - within);
    const std::span values(node_values(format_.root()), format_.unit_weights);
    std::copy_n(&span_[within * values.size()], values.size(), values.begin());
    return values;
  }
  // The blocks that pad the last unit are no weights, whatever zero bytes decode to.
  const std::span values = evaluate(row, unit);
  std::ranges::fill(values.subspan(matrix_.stored.blocks_in(unit) * format_.block_weights), 0.0F);
  if (mode_ == Activations::bf16) round_to_bfloats(values);
  return values;
}

std::span<const float> Interpreter::magnitudes() {
  const int count = format_.unit_weights;
  for (int index = 0; index < format_.value.size(); ++index) {
    const Node& node = format_.value[index];
    float* values = node_values(index);
    if (node.is_leaf() || is_wide(mode_)) {
      std::transform(values, values + count, values, [](float value) { return std::abs(value); });
    } else {
      combine(node.kind == Node::Kind::subtract ? Node::Kind::add : node.kind,
              node_values(node.left), node_values(node.right), count, values);
    }
  }
  return {node_values(format_.root()), static_cast<std::size_t>(count)};
}

float Interpreter::get(std::uint64_t row, std::uint64_t index) {
  const std::span<float> values = stored_values(row, index / format_.unit_weights);
  format_.transform.decode(values);
  return values[index % format_.unit_weights];
}

void Interpreter::dequantize_row(std::uint64_t row, float* values) {
  for (std::uint64_t unit = 0; unit < matrix_.stored.units; ++unit) {
    const std::span<float> decoded = stored_values(row, unit);
    format_.transform.decode(decoded);
    values = std::copy_n(decoded.begin(), matrix_.stored.blocks_in(unit) * format_.block_weights,
                         values);
  }
}

void Interpreter::multiply_row(std::uint64_t row, const float* prepared, std::uint64_t m, float* y,
                               std::uint64_t y_stride) {
  const std::uint64_t units = matrix_.stored.units;
  sums_.assign(m, 0);
  for (std::uint64_t unit = 0; unit < units; ++unit) {
    const std::span<const float> weights = stored_values(row, unit);
    for (std::uint64_t i = 0; i < m; ++i) {
      const float* x = prepared + (i * units + unit) * weights.size();
      double sum = 0;
      for (std::size_t k = 0; k < weights.size(); ++k) sum += double{weights[k]} * x[k];
      sums_[i] += sum;
    }
  }
  for (std::uint64_t i = 0; i < m; ++i) y[i * y_stride] = static_cast<float>(sums_[i]);
}

void prepare_reference(const Format& format, Activations mode, std::span<const float> x,
                       std::span<float> prepared) {
  std::fill(std::copy(x.begin(), x.end(), prepared.begin()), prepared.end(), 0.0F);
  format.transform.rotate_activations(prepared);
  if (mode == Activations::bf16) round_to_bfloats(prepared);
  if (is_wide(format.effective(mode))) {
    const WideRounding rounding(format);
    for_parts({0, std::ssize(prepared)}, rounding.span, [&](Range span) {
      rounding.round_x(prepared.subspan(span.first, span.size()), mode);
    });
  }
  if (!has_integers(format.effective(mode))) return;
  const std::size_t group = format.integer_form->group;
  for (std::size_t start = 0; start < prepared.size(); start += group) {
    round_group(prepared.subspan(start, group), mode);
  }
}

}  // namespace qj
