#include "jit/ir/program.hpp"

#include <fmt/format.h>

namespace qj {
namespace {

#define QJ_NAME(name, traits) #name,
constexpr std::array kOpNames = {QJ_OPS(QJ_NAME)};
#undef QJ_NAME

constexpr std::array kPointerNames = {
    "weights", "header", "prefetch", "activations", "expanded", "sums",
    "queries", "scores", "biases",   "settings",    "states",   "probabilities",
    "scales",  "ahead",  "locals",   "spills",      "constants"};

bool uses_address(Op op) {
  return has_trait(op, kAccess) || op == Op::add_where_set8 || op == Op::advance;
}

}  // namespace

std::vector<bool> Program::live() const {
  std::vector<bool> live(instructions.size());
  for (auto index = std::ssize(instructions) - 1; index >= 0; --index) {
    if (!live[index] && !has_trait(instructions[index].op, kEffect)) continue;
    live[index] = true;
    for (const Value operand : instructions[index].operands) {
      if (operand != kNoValue) live[operand] = true;
    }
  }
  return live;
}

std::string Program::text() const {
  const std::vector<bool> is_live = live();
  std::string text;
  std::size_t depth = 0;
  for (std::size_t index = 0; index < instructions.size(); ++index) {
    if (!is_live[index]) continue;
    const auto& [op, operands, immediate, address, step] = instructions[index];
    depth -= op == Op::end_loop ? 1 : 0;
    text.append(2 * depth, ' ');
    depth += op == Op::loop ? 1 : 0;
    if (!has_trait(op, kEffect)) text += fmt::format("v{} = ", index);
    text += kOpNames[static_cast<int>(op)];
    for (const Value operand : operands) {
      if (operand != kNoValue) text += fmt::format(" v{}", operand);
    }
    if (uses_address(op)) {
      text +=
          fmt::format(" [{}{:+}", kPointerNames[static_cast<int>(address.base)], address.offset);
      if (address.strides != 0) text += fmt::format("{:+}*stride", address.strides);
      if (address.trip_bytes != 0) text += fmt::format("{:+}*trip", address.trip_bytes);
      text += ']';
    }
    if (immediate > 0 || is_on_tiles(op)) text += fmt::format(" {}", immediate);
    if (immediate < 0) text += std::array{" units", " strips", " groups"}[-1 - immediate];
    text += '\n';
  }
  return text;
}

}  // namespace qj
