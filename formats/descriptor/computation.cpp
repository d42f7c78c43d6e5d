#include "formats/descriptor/computation.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "formats/arithmetic.hpp"
#include "formats/toml/toml_reader.hpp"

namespace qj {
namespace {

using StepKind = IntegerStep::Kind;

constexpr std::size_t kMostSteps = 8;
constexpr std::size_t kMostStepColumns = 64;
// Kernels take a distance of signed numbers.
constexpr std::uint32_t kMostDistant = INT32_MAX;

struct StepKey {
  std::string_view name;
  std::int64_t largest_operand;
};

// By kind.
constexpr std::array<StepKey, 7> kStepKeys = {{{"add", UINT32_MAX},
                                               {"multiply", UINT32_MAX},
                                               {"and", UINT32_MAX},
                                               {"shift_right", 31},
                                               {"xor_shifted", 31},
                                               {"sum_bytes", UINT32_MAX},
                                               {"distance", kMostDistant}}};

std::uint32_t sum_of_bytes(std::uint32_t word) {
  return (word & 0xFF) + (word >> 8 & 0xFF) + (word >> 16 & 0xFF) + (word >> 24);
}

std::uint32_t apply_step(StepKind kind, std::uint32_t x, std::uint32_t operand) {
  switch (kind) {
    case StepKind::add: return x + operand;
    case StepKind::multiply: return x * operand;
    case StepKind::mask: return x & operand;
    case StepKind::shift_right: return x >> operand;
    case StepKind::xor_shifted: return x ^ x << operand;
    case StepKind::sum_bytes: return sum_of_bytes(x & operand);
    default: return std::max(x, operand) - std::min(x, operand);
  }
}

std::uint64_t bound_after(StepKind kind, std::uint32_t most, std::uint64_t operand) {
  const std::uint64_t bits = low_mask(static_cast<int>(std::bit_width(most)));
  switch (kind) {
    case StepKind::add: return most + operand;
    case StepKind::multiply: return most * operand;
    case StepKind::mask: return std::min<std::uint64_t>(most, bits & operand);
    case StepKind::shift_right: return most >> operand;
    case StepKind::xor_shifted: return bits | bits << operand;
    case StepKind::sum_bytes: return sum_of_bytes(bits & operand);
    default: return std::max(operand, most - std::min<std::uint64_t>(most, operand));
  }
}

IntegerStep read_step(const TomlValue& source) {
  source.allow_keys(
      {"add", "multiply", "and", "shift_right", "xor_shifted", "sum_bytes", "distance"});
  if (source.keys().size() != 1)
    source.reject("needs exactly one operation, such as {{ add = 1 }}");
  const StepKey& key = *std::ranges::find(kStepKeys, source.keys()[0], &StepKey::name);
  const TomlValue given = source.at(key.name);
  IntegerStep step = {static_cast<StepKind>(&key - kStepKeys.data())};
  for (const TomlValue& item : given.is_list() ? given.items(kMostStepColumns) : std::vector{given})
    step.operands.push_back(item.integer(0, key.largest_operand));
  return step;
}

}  // namespace

Computation read_computation(const TomlValue& steps, int width) {
  Computation computation;
  for (const TomlValue& source : steps.items(kMostSteps)) {
    const IntegerStep step = read_step(source);
    const int columns = column_count(computation);
    if (columns != 1 && step.operands.size() != 1 && std::ssize(step.operands) != columns) {
      source.reject("lists {} columns but an earlier step lists {}; make them equal",
                    step.operands.size(), columns);
    }
    if (step.kind == StepKind::distance && result_bound(computation, width) > kMostDistant)
      source.reject("needs a number below 2^31; put `and` or `shift_right` before it");
    computation.push_back(step);
  }
  return computation;
}

std::uint32_t compute_code(std::span<const IntegerStep> steps, std::uint32_t bits, int column) {
  for (const IntegerStep& step : steps) bits = apply_step(step.kind, bits, step.operand(column));
  return bits;
}

int column_count(std::span<const IntegerStep> steps) {
  std::size_t columns = 1;
  for (const IntegerStep& step : steps) columns = std::max(columns, step.operands.size());
  return static_cast<int>(columns);
}

std::uint32_t result_bound(std::span<const IntegerStep> steps, int width) {
  std::uint64_t of_all = 0;
  for (int column = 0; column < column_count(steps); ++column) {
    std::uint64_t most = low_mask(width);
    for (const IntegerStep& step : steps)
      most =
          std::min<std::uint64_t>(bound_after(step.kind, most, step.operand(column)), UINT32_MAX);
    of_all = std::max(of_all, most);
  }
  return of_all;
}

}  // namespace qj
