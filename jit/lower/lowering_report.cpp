#include "jit/lower/lowering_report.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "jit/lower/dot_plan.hpp"
#include "jit/lower/field_decoder.hpp"
#include "jit/lower/table_lookup.hpp"

namespace qj {
namespace {

// Planes and straddled words take up to three pieces; four means that no byte shares a shift.
constexpr int kManyPieces = kQuad;

std::string why_no_integer_form(const Format& format) {
  int code_bits = 0;
  for (const Field& field : format.fields) {
    if (field.span % kQuad == 0) continue;
    if (field.levels.empty()) return fmt::format("{} takes more than 256 values", field.name);
    code_bits += field.level_bits();
  }
  if (code_bits == 0) return "no field changes from weight to weight";
  if (code_bits > 8) return "the fields that change from weight to weight exceed a byte together";
  return "the value is not scale * code + offset with whole codes that fit a byte";
}

// The parts are in capitals, since fields often have the same names.
std::string describe_integer_form(const Format& format) {
  const IntegerForm& form = *format.integer_form;
  const std::vector<std::string> names = format.field_names();
  std::vector<std::string> sources;
  sources.reserve(form.code_fields.size());
  for (const int field : form.code_fields) sources.push_back(names[field]);

  std::string text = fmt::format("weight = SCALE{} * {}{}\n", form.sub_scale ? " * SUB_SCALE" : "",
                                 form.bias != 0 ? fmt::format("(CODE - {})", form.bias) : "CODE",
                                 form.offset ? " + OFFSET" : "");
  text += fmt::format(
      "CODE: 0 to {}, {} {}{}{}\n", form.max_code,
      form.codes.empty() || form.negator ? "from" : "looked up by", fmt::join(sources, " and "),
      form.rounded_levels.empty() ? "" : ", whose table is rounded to integers",
      form.lift ? fmt::format(", plus {} * {}", form.lift->steps, names[form.lift->field]) : "");
  text += fmt::format("SCALE: {}\n", form.nodes.text(form.scale, names));
  if (form.sub_scale) {
    const auto [field, multiply, add, sign] = *form.sub_scale;
    text += fmt::format("SUB_SCALE: {}{}{}{}\n",
                        multiply != 1 ? fmt::format("{} * ", multiply) : "", names[field],
                        add != 0 ? fmt::format(" {} {}", add < 0 ? '-' : '+', std::abs(add)) : "",
                        sign ? ", negated by " + names[*sign] : "");
  }
  if (form.offset) {
    Expression nodes = form.nodes;
    const int offset = form.offset_scale
                           ? nodes.product(std::array{*form.offset_scale, *form.offset})
                           : *form.offset;
    text += fmt::format("OFFSET: {}\n", nodes.text(offset, names));
  }
  return text;
}

std::string describe_sums(const DotPlan& plan) {
  return fmt::format(
      "products are summed in {} bits over {} weights, and become floats every {}\n{}"
      "{} activations share a scale\n",
      plan.wide_seeds ? 32 : 16, plan.run, plan.segment,
      plan.planes == 1 ? "" : "codes this wide multiply each half of an activation apart\n",
      plan.group);
}

// A program that asks of one field what a kernel asks of it, and nothing of the others.
Program decode_alone(const Format& format, int index, Order order, Target target,
                     Activations mode) {
  const Field& field = format.fields[index];
  const IntegerForm* form = has_integers(format.effective(mode)) ? &*format.integer_form : nullptr;
  const bool is_code = form != nullptr && std::ranges::count(form->code_fields, index) != 0;
  Builder builder(target);
  FieldDecoder decoder(builder, format, order, 0);
  const auto decode = [&](int weight) {
    if (!is_code) return decoder.value(field, weight);
    const Value levels = decoder.level_quad(field, weight, 1);
    return form->codes.empty() || form->negator ? levels
                                                : look_up_bytes(builder, form->codes, levels);
  };
  for (int weight = 0; weight < format.unit_weights; weight += is_code ? kQuad : field.span) {
    builder.store({Pointer::expanded}, decode(weight));
  }
  return builder.finish();
}

// What a value was merged from.
struct Parts {
  int lookups = 0;
  int pieces = 0;

  Parts operator+(const Parts& other) const {
    return {lookups + other.lookups, pieces + other.pieces};
  }
};

std::vector<Parts> count_parts(const Program& program) {
  const auto is_constant = [&](Value value) {
    const Instruction& source = program.instructions[value];
    return source.op == Op::load && source.address.base == Pointer::constants;
  };
  std::vector<Parts> parts;
  for (const Instruction& instruction : program.instructions) {
    const Op op = instruction.op;
    const Value a = instruction.operands[0];
    const Value b = instruction.operands[1];
    Parts merged = {.pieces = 1};
    const bool joins_lookups = op == Op::bit_xor && parts[a].lookups > 0 && parts[b].lookups > 0;
    if (joins_lookups || op == Op::bit_or || op == Op::select32 || op == Op::select_bits) {
      merged = parts[a] + parts[b];
    } else if (op == Op::or_masked || op == Op::add_where_set8) {
      merged.pieces += is_constant(a) ? 0 : parts[a].pieces;
    } else if (op == Op::permute32 || op == Op::permute_two16 || op == Op::permute8 ||
               op == Op::permute_two8 || (op == Op::shuffle8 && is_constant(a))) {
      merged = {.lookups = 1};
    }
    parts.push_back(merged);
  }
  return parts;
}

}  // namespace

std::string describe_arithmetic(const Format& format, Target target, Activations mode,
                                bool batched) {
  const DotPlan plan(format, target, mode, batched);
  if (has_integers(plan.mode))
    return describe_integer_form(format) + describe_sums(DotPlan(format, target, mode, false));
  if (plan.mode != mode) {
    return fmt::format(
        "the exact kernel serves {}, because {}\n", mode_name(mode),
        has_integers(mode) && !format.integer_form ? why_no_integer_form(format) : plan.why_other);
  }
  if (plan.is_wide()) {
    return fmt::format(
        "weight = {}, decoded, rotated by {} and rounded to a byte\n{} weights share a scale, and "
        "so do their activations\n",
        format.value.text(format.root(), format.field_names()), plan.rotation, plan.group);
  }
  return fmt::format("weight = {}, decoded and multiplied as {}\n",
                     format.value.text(format.root(), format.field_names()),
                     mode == Activations::bf16 ? "bf16" : "floats");
}

std::string describe_general_steps(const Format& format, int field, Order order, Target target,
                                   Activations mode) {
  const Program program = decode_alone(format, field, order, target, mode);
  const auto uses = [&](Op op) {
    return std::ranges::count(program.instructions, op, &Instruction::op) != 0;
  };
  const std::vector<Parts> parts = count_parts(program);
  const int lookups = std::ranges::max(parts, {}, &Parts::lookups).lookups;
  const int pieces = std::ranges::max(parts, {}, &Parts::pieces).pieces;

  std::vector<std::string> steps;
  if (uses(Op::load_lanes)) steps.emplace_back("lane-by-lane inserts");
  if (pieces >= kManyPieces) steps.push_back(fmt::format("{} shift groups", pieces));
  if (std::ranges::any_of(program.instructions, is_gather, &Instruction::op))
    steps.emplace_back("gathers");
  if (lookups > 1) steps.push_back(fmt::format("a lookup in {} parts", lookups));
  return fmt::to_string(fmt::join(steps, ", "));
}

}  // namespace qj
