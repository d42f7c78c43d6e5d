#include "jit/lower/numbers.hpp"

#include <array>
#include <bit>

#include "jit/lower/table_lookup.hpp"

namespace qj {
namespace {

// The product of two normal halves also reaches the subnormal powers.
Value power_of_two(Builder& builder, Value code, int bias) {
  const Value half = builder.shift(Op::shift_right32, code, 1);
  const auto power = [&](Value exponent, int minus) {
    return builder.shift(Op::shift_left32, builder(Op::add32, exponent, builder.splat(127 - minus)),
                         23);
  };
  const Value first = power(half, bias / 2);
  return builder(Op::multiply_float, first,
                 power(builder(Op::subtract32, code, half), bias - bias / 2));
}

Value e4m3(Builder& builder, Value code, bool is_signed) {
  const Value magnitude = builder(Op::bit_and, code, builder.splat(0x7F));
  const Value normal =
      builder(Op::add32, builder.shift(Op::shift_left32, magnitude, 20), builder.splat(120U << 23));
  // 2n - 2^-6 is the subnormal reading, and is the smaller exactly where the exponent is zero.
  const Value subnormal =
      builder(Op::add_float, builder(Op::add_float, normal, normal), builder.splat_float(-0x1p-6F));
  const Value value = builder(Op::min_float, normal, subnormal);
  const Value special = builder(Op::equal32, is_signed ? magnitude : code, builder.splat(0x7F));
  if (!is_signed) return builder(Op::and_not, special, value);
  return builder.or_masked(builder(Op::bit_or, value, special),
                           builder.shift(Op::shift_left32, code, 24), 1U << 31);
}

// The two bytes of a bf16, for each of four codes.
struct BfloatBytes {
  Value low;
  Value high;
};

BfloatBytes permuted_e4m3(Builder& builder, Value codes) {
  Field field;
  field.type = FieldType::e4m3;
  std::array<std::uint8_t, 128> lows{};
  std::array<std::uint8_t, 128> highs{};
  for (std::uint32_t code = 0; code < lows.size(); ++code) {
    const auto bits = std::bit_cast<std::uint32_t>(field.decode(code, 0));
    lows[code] = bits >> 16;
    highs[code] = bits >> 24;
  }
  const Value low = permute_bytes(builder, lows, codes, kNoValue);
  return {low,
          builder.or_masked(permute_bytes(builder, highs, codes, kNoValue), codes, 0x80808080)};
}

// Builds them as if they were normal, and corrects the
// others.
BfloatBytes corrected_e4m3(Builder& builder, Value codes) {
  constexpr int kSubnormals = 8;
  constexpr int kBiasInHighByte = (127 - 7) / 2;
  std::array<std::uint8_t, kShuffleEntries> high_bytes{};
  std::array<std::uint8_t, kShuffleEntries> high_corrections{};
  std::array<std::uint8_t, kShuffleEntries> low_corrections{};
  for (int i = 0; i < kSubnormals; ++i) {
    high_bytes[i] = kBiasInHighByte + i;
    high_bytes[8 + i] = 0x80 | high_bytes[i];
    const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(i) * 0x1p-9F);
    high_corrections[8 + i] = (bits >> 24) - kBiasInHighByte;
    low_corrections[8 + i] = (bits >> 16) - (i << 4);
  }
  const auto nibbles = [&](Op shift, int mask) {
    return builder(Op::bit_and, builder.shift(shift, codes, 4), builder.splat8(mask));
  };
  const Value magnitudes = builder(Op::bit_and, codes, builder.splat8(0x7F));
  // A normal code sets the top bit of this index, which looks up zero.
  const Value subnormal = builder(Op::add8, magnitudes, builder.splat8(0x80 - kSubnormals));
  const Value finite =
      builder(Op::add8, look_up_bytes(builder, high_bytes, nibbles(Op::shift_right32, 0x0F)),
              look_up_bytes(builder, high_corrections, subnormal));
  const Value high =
      builder.or_masked(finite, builder(Op::equal8, magnitudes, builder.splat8(0x7F)), 0x7F7F7F7F);
  const Value low = builder(Op::add8, nibbles(Op::shift_left32, 0xF0),
                            look_up_bytes(builder, low_corrections, subnormal));
  return {low, high};
}

}  // namespace

Value signed_bits(Builder& builder, Value word, int first, int width) {
  const Value at_top = builder.shift(Op::shift_left32, word, 32 - first - width);
  return builder.shift(Op::shift_signed32, at_top, 32 - width);
}

Value e4m3_in_quad(Builder& builder, Value codes, int byte) {
  const auto [low, high] = builder.target().has(kAvx512Vbmi) ? permuted_e4m3(builder, codes)
                                                             : corrected_e4m3(builder, codes);
  const int first = byte % 2;
  const Value pair = builder(Op::bit_or, builder.move_bytes(low, {first, -1, first + 2, -1}),
                             builder.move_bytes(high, {-1, first, -1, first + 2}));
  return byte < 2 ? builder.shift(Op::shift_left32, pair, 16)
                  : builder(Op::bit_and, pair, builder.splat(0xFFFF0000));
}

Value float_value(Builder& builder, const Field& field, Value code) {
  switch (field.type) {
    case FieldType::f16: return builder.half_to_float(code);
    case FieldType::bf16: return builder.shift(Op::shift_left32, code, 16);
    case FieldType::e5m2: return builder.half_to_float(builder.shift(Op::shift_left32, code, 8));
    case FieldType::e4m3: return e4m3(builder, code, true);
    case FieldType::ue4m3: return e4m3(builder, code, false);
    case FieldType::power_of_two: return power_of_two(builder, code, field.bias);
    default: return code;
  }
}

}  // namespace qj
