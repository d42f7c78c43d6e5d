#include "formats/descriptor/format.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

constexpr int kMinUnitWeights = 32;

// Users store a hash of this text, so it holds floats by their bits, which no library spells anew.
std::string canonical_content(const Format& format) {
  std::string content;
  const auto out = std::back_inserter(content);
  const auto add_floats = [&](std::span<const float> values) {
    for (const float value : values)
      fmt::format_to(out, "={}", std::bit_cast<std::uint32_t>(value));
  };
  fmt::format_to(out, "{} {} {}", format.block_weights, format.block_bytes, format.header_bytes);
  for (const Field& field : format.fields) {
    fmt::format_to(out, "|{} {} {} {}", static_cast<int>(field.type), static_cast<int>(field.scope),
                   field.bias, field.columns);
    for (const Entry& entry : field.entries) {
      fmt::format_to(out, ";{}", entry.column);
      for (const BitRun& run : field.cells[entry.cell]) {
        fmt::format_to(out, ",{}+{}", run.first, run.width);
      }
    }
    if (field.type == FieldType::table) add_floats(field.values);
    for (const auto& [kind, operands] : field.computation)
      fmt::format_to(out, "@{}:{}", static_cast<int>(kind), fmt::join(operands, ":"));
    if (field.i8_step != 0) fmt::format_to(out, "~{}", std::bit_cast<std::uint32_t>(field.i8_step));
  }
  for (int index = 0; index < format.value.size(); ++index) {
    const Node& node = format.value[index];
    fmt::format_to(out, "({} {} {}", static_cast<int>(node.kind), node.left, node.right);
    add_floats({&node.constant, 1});
  }
  for (const TransformStage& stage : format.transform.stages) {
    fmt::format_to(out, "|{}", stage.hadamard);
    add_floats(stage.diagonal);
  }
  return content;
}

// FNV-1a, which is the same in every build.
std::uint64_t stable_hash(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001B3;
  return hash;
}

}  // namespace

EntryPlace Format::place(const Field& field, int weight) const {
  const int period = field.span * static_cast<int>(field.entries.size());
  const Entry& entry = field.entries[weight % period / field.span];
  const int block = weight / period * (period / block_weights);
  return {&field.cells[entry.cell], block * block_bytes, entry.column};
}

int Format::span(const Expression& expression, int node) const {
  const Node& n = expression[node];
  if (n.kind == Node::Kind::constant) return unit_weights;
  if (n.kind == Node::Kind::field) return fields[n.left].span;
  const int left = span(expression, n.left);
  const int right = span(expression, n.right);
  return left == right ? left : std::gcd(left, right);
}

std::vector<std::string> Format::field_names() const {
  std::vector<std::string> names;
  names.reserve(fields.size());
  for (const Field& field : fields) names.push_back(field.name);
  return names;
}

void derive_properties(Format& format) {
  format.in_multiple = std::max(format.block_weights, format.transform.group());
  const int shortest = std::lcm(format.in_multiple, kQuad);
  format.unit_weights = round_up(kMinUnitWeights, shortest);
  format.unit_blocks = format.unit_weights / format.block_weights;
  format.unit_bytes = format.unit_blocks * format.block_bytes;
  for (Field& field : format.fields) {
    const int covered = field.scope == Scope::block   ? format.block_weights
                        : field.scope == Scope::group ? format.in_multiple
                                                      : format.unit_weights;
    field.span = covered / static_cast<int>(field.entries.size());
  }
  format.panel_unit = PanelLayout::of_unit(format);
  format.panel_header = PanelLayout::of_header(format);
  format.integer_form = find_integer_form(format);
  format.content = canonical_content(format);
  format.content_hash = stable_hash(format.content);
}

}  // namespace qj
