#include "formats/descriptor/field.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numeric>

#include "formats/arithmetic.hpp"
#include "formats/half.hpp"

namespace qj {
namespace {

constexpr int kMaxLevels = 256;
constexpr float kLargestHalf = 65504;
constexpr float kLargestBfloat = 0x1.FEp127F;

// An unsigned float with subnormals and no special codes.
float small_float(std::uint32_t code, int mantissa_bits, int bias) {
  const int exponent = static_cast<int>(code >> mantissa_bits);
  const std::uint32_t lead = exponent == 0 ? 0 : 1U << mantissa_bits;
  const auto scale = static_cast<std::uint32_t>(127 + std::max(exponent, 1) - bias - mantissa_bits);
  return static_cast<float>(lead | (code & low_mask(mantissa_bits))) *
         std::bit_cast<float>(scale << 23);
}

float number_of(const Field& field, std::uint32_t code, int column) {
  switch (field.type) {
    case FieldType::sint: {
      const int unused = 32 - field.width;
      return static_cast<float>(static_cast<std::int32_t>(code << unused) >> unused);
    }
    case FieldType::f16: return half_to_float(code);
    case FieldType::bf16: return bfloat_to_float(code);
    case FieldType::f32: return std::bit_cast<float>(code);
    case FieldType::e5m2: return half_to_float(code << 8);
    case FieldType::e4m3: {
      const float value = (code & 0x7F) == 0x7F ? NAN : small_float(code & 0x7F, 3, 7);
      return (code & 0x80) != 0 ? -value : value;
    }
    case FieldType::ue4m3: return code == 0x7F ? 0 : small_float(code & 0x7F, 3, 7);
    case FieldType::power_of_two: return std::ldexp(1.0F, static_cast<int>(code) - field.bias);
    case FieldType::base3:
      for (int digit = 0; digit < column; ++digit) code = code * 3 % 256;
      return static_cast<float>(code * 3 >> 8);
    case FieldType::parity:
      return static_cast<float>((column < field.width ? code >> column : std::popcount(code)) & 1);
    default: return static_cast<float>(code);
  }
}

}  // namespace

float Field::decode(std::uint32_t bits, int column) const {
  return values.empty() ? number_of(*this, bits, column) : values[item(bits, column)];
}

int Field::level_bits() const {
  return std::max(1, static_cast<int>(std::bit_width(levels.size() - 1)));
}

void tabulate(Field& field) {
  if (field.is_computed()) {
    field.values.resize(result_bound(field.computation, field.width) + 1);
    if (field.type != FieldType::table) std::iota(field.values.begin(), field.values.end(), 0.0F);
    field.levels = field.values;
    return;
  }
  if (field.type != FieldType::table && field.width <= 8) {
    for (std::uint32_t code = 0; code < 1U << field.width; ++code) {
      for (int column = 0; column < field.columns; ++column) {
        field.values.push_back(number_of(field, code, column));
      }
    }
  }
  field.levels = field.values;
  if (field.columns == 1 && field.width <= 8) return;

  // Zeros of both signs are kept apart, so that decoding by level is exact.
  const auto before = [](float a, float b) {
    return a < b || (a == b && std::signbit(a) && !std::signbit(b));
  };
  std::ranges::sort(field.levels, before);
  const auto same = [&](float a, float b) { return !before(a, b); };
  field.levels.erase(std::unique(field.levels.begin(), field.levels.end(), same),
                     field.levels.end());
  if (field.levels.size() > kMaxLevels) {
    field.levels.clear();
    return;
  }
  for (const float value : field.values) {
    field.level_of.push_back(std::ranges::lower_bound(field.levels, value, before) -
                             field.levels.begin());
  }
}

std::uint32_t encode_float(const Field& field, float value) {
  const auto within = [&](float largest) { return std::clamp(value, -largest, largest); };
  if (field.type == FieldType::f16) return float_to_half(within(kLargestHalf));
  if (field.type == FieldType::bf16) return float_to_bfloat(within(kLargestBfloat));
  if (field.type == FieldType::f32) return std::bit_cast<std::uint32_t>(within(FLT_MAX));
  // The values of the 8-bit types ascend with the code, up to their special codes.
  const bool has_sign = field.type == FieldType::e4m3 || field.type == FieldType::e5m2;
  const auto first = field.values.begin();
  auto last = field.type == FieldType::power_of_two ? field.values.end() - 1 : first + 0x7E;
  while (!std::isfinite(*last)) --last;
  const float magnitude = has_sign ? std::abs(value) : value;
  auto nearest = std::lower_bound(first, last, magnitude);
  if (nearest != first && magnitude - nearest[-1] < *nearest - magnitude) --nearest;
  return (nearest - first) | (has_sign && std::signbit(value) ? 0x80 : 0);
}

std::uint32_t read_cell(const std::uint8_t* bytes, const Cell& cell) {
  std::uint32_t code = 0;
  int filled = 0;
  for (const BitRun& run : cell) {
    std::uint64_t window = 0;
    std::memcpy(&window, bytes + run.first / 8, sizeof window);
    code |= ((window >> run.first % 8) & low_mask(run.width)) << filled;
    filled += run.width;
  }
  return code;
}

void write_cell(std::uint8_t* bytes, const Cell& cell, std::uint32_t code) {
  std::uint64_t rest = code;
  for (const BitRun& run : cell) {
    std::uint64_t window = 0;
    std::memcpy(&window, bytes + run.first / 8, sizeof window);
    const std::uint64_t mask = std::uint64_t{low_mask(run.width)} << run.first % 8;
    window = (window & ~mask) | ((rest << run.first % 8) & mask);
    std::memcpy(bytes + run.first / 8, &window, sizeof window);
    rest >>= run.width;
  }
}

std::vector<int> cell_bits(const Cell& cell, int byte_offset) {
  std::vector<int> bits;
  bits.reserve(8);
  for (const BitRun& run : cell) {
    for (int i = 0; i < run.width; ++i) bits.push_back(8 * byte_offset + run.first + i);
  }
  return bits;
}

}  // namespace qj
