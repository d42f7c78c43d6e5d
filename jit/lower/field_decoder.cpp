#include "jit/lower/field_decoder.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "formats/arithmetic.hpp"
#include "jit/lower/computed_codes.hpp"
#include "jit/lower/numbers.hpp"
#include "jit/lower/table_lookup.hpp"

namespace qj {
namespace {

// Of a table's index. Each further one doubles the shuffles of a lookup.
constexpr int kMostShuffledBits = 5;

// For each row of the field's table, the levels of up to `count` columns, each at position(column).
template <class Word>
std::vector<Word> pack_levels(const Field& field, int first, int count, auto position) {
  std::vector<Word> table(field.level_of.size() / field.columns);
  for (std::size_t row = 0; row < table.size(); ++row) {
    for (int column = first; column < std::min(field.columns, first + count); ++column) {
      table[row] |= Word{field.level_of[row * field.columns + column]} << position(column);
    }
  }
  return table;
}

int columns_in_byte(const Field& field) { return 8 / std::max(1, field.level_bits()); }

bool is_signed_byte(float value) {
  return std::abs(value) <= 127 &&
         std::bit_cast<std::uint32_t>(value) ==
             std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(value)));
}

}  // namespace

FieldDecoder::FieldDecoder(Builder& builder, const Format& format, Order order, int first_row)
    : builder_(builder),
      format_(format),
      unit_(builder, format, order, false, first_row),
      header_(builder, format, order, true, first_row) {}

void FieldDecoder::wire(const Field& field, const EntryPlace& place, int to,
                        std::vector<Wire>& wires) {
  BitSource& source = field.scope == Scope::row ? header_ : unit_;
  for (const BitRun& run : *place.cell) {
    for (int i = 0; i < run.width; ++i) {
      wires.push_back({source[8 * place.byte_offset + run.first + i], to++});
    }
  }
}

Value FieldDecoder::code(const Field& field, const EntryPlace& place) {
  std::vector<Wire> wires;
  wires.reserve(field.width);
  wire(field, place, 0, wires);
  return route_bits(builder_, wires);
}

Value FieldDecoder::code_quad(const Field& field, const Places& places, int shift) {
  std::vector<Wire> wires;
  wires.reserve(32);
  for (int byte = 0; byte < kQuad; ++byte) wire(field, places[byte], 8 * byte + shift, wires);
  return route_bits(builder_, wires);
}

// Flipping the top bit commutes with tripling, and allows signed comparisons with 1/3 and 2/3.
Value FieldDecoder::base3_quad(const Field& field, const Places& places) {
  Value fraction = builder_(Op::bit_xor, code_quad(field, places, 0), builder_.splat8(0x80));
  for (int digit = 0; digit < places[0].column; ++digit) {
    fraction = builder_(Op::add8, builder_(Op::add8, fraction, fraction), fraction);
  }
  const Value from_one = builder_(Op::greater8, fraction, builder_.splat8(85 - 128));
  const Value from_two = builder_(Op::greater8, fraction, builder_.splat8(170 - 128));
  return builder_(Op::subtract8, builder_(Op::bit_and, from_one, builder_.splat8(1)), from_two);
}

// The bytes of two entries, as the high halves of a lane's two words.
Value FieldDecoder::high_bytes(const Field& field, const EntryPlace& low, const EntryPlace& high) {
  std::vector<Wire> wires;
  wire(field, low, 8, wires);
  wire(field, high, 24, wires);
  std::map<Value, std::array<int, kQuad>> picks;
  for (const Wire& bit : wires) {
    int& byte =
        picks.try_emplace(bit.from.word, std::array{-1, -1, -1, -1}).first->second[bit.to / 8];
    if (bit.to % 8 == 0) byte = bit.from.bit / 8;
    if (bit.from.bit != 8 * byte + bit.to % 8) return route_bits(builder_, wires);
  }
  Value words = kNoValue;
  for (const auto& [word, bytes] : picks)
    words = builder_.accumulate(Op::bit_or, words, builder_.move_bytes(word, bytes));
  return words;
}

// Each word is multiplied by its own power of 3. The digit is what one more tripling carries out.
Value FieldDecoder::mixed_base3_quad(const Field& field, const Places& places) {
  constexpr std::array<std::uint32_t, 5> kPowers = {1, 3, 9, 27, 81};
  const auto digits = [&](int first) {
    const EntryPlace& low = places[first];
    const EntryPlace& high = places[first + 2];
    const Value fractions =
        builder_(Op::multiply16, high_bytes(field, low, high),
                 builder_.splat(kPowers[high.column] << 16 | kPowers[low.column]));
    return builder_(Op::multiply_high16, fractions, builder_.splat16(3 << 8 * first));
  };
  const Value even = digits(0);
  return builder_.or_masked(even, digits(1), 0xFF00FF00);
}

// The `count` cells around `weight`'s, and which of them is its own. Where the unit has no such
// cells, that one alone.
std::pair<std::vector<EntryPlace>, int> FieldDecoder::neighbours(const Field& field, int weight,
                                                                 int count) const {
  const int cell_weights = field.span * field.columns;
  const int first = weight / (count * cell_weights) * count * cell_weights;
  const int part = (weight - first) / cell_weights;
  const EntryPlace own = format_.place(field, weight);
  if (first + count * cell_weights > format_.unit_weights) return {{own}, 0};
  std::vector<EntryPlace> places(count);
  for (int i = 0; i < count; ++i) places[i] = format_.place(field, first + i * cell_weights);
  if (places[part].cell != own.cell || places[part].byte_offset != own.byte_offset)
    return {{own}, 0};
  return {places, part};
}

// Their codes from bit `first_bit` up, as far as they fit equal parts of a lane.
std::pair<Value, int> FieldDecoder::neighbouring_codes(const Field& field, int weight, int count,
                                                       int first_bit) {
  const auto [places, own] = neighbours(field, weight, count);
  const int part_bits = 32 / count;
  std::vector<Wire> wires;
  for (int i = 0; i < std::ssize(places); ++i) {
    std::vector<Wire> cell;
    wire(field, places[i], part_bits * i - first_bit, cell);
    std::ranges::copy_if(cell, std::back_inserter(wires), [&](const Wire& bit) {
      return bit.to >= part_bits * i && bit.to < part_bits * (i + 1);
    });
  }
  return {route_bits(builder_, wires), own};
}

Value FieldDecoder::parity_quad(const Field& field, int weight, const Places& places, int shift) {
  auto [bits, own] = neighbouring_codes(field, weight, kQuad);
  if (builder_.target().has(kAvx512Vbmi)) {
    std::array<std::uint8_t, 8> sources{};
    for (int bit = 0; bit < field.width; ++bit) sources[bit] = 1 << bit;
    sources[field.width] = UINT8_MAX;
    bits = builder_.xor_bits(bits, sources);
    std::array<Wire, kQuad> wires;
    for (int byte = 0; byte < kQuad; ++byte)
      wires[byte] = {{bits, 8 * own + places[byte].column}, 8 * byte + shift};
    return route_bits(builder_, wires);
  }
  std::uint32_t tested = 0;
  for (int byte = 0; byte < kQuad; ++byte) tested |= 1U << (8 * byte + places[byte].column);

  std::array<std::uint8_t, kShuffleEntries> parities{};
  for (unsigned i = 0; i < parities.size(); ++i) parities[i] = std::popcount(i) % 2 << field.width;
  const Value folded = builder_(Op::bit_xor, bits, builder_.shift(Op::shift_right32, bits, 4));
  bits = builder_(
      Op::bit_or, bits,
      look_up_bytes(builder_, parities, builder_(Op::bit_and, folded, builder_.splat8(15))));
  return builder_.flag_where_set(kNoValue, builder_.move_bytes(bits, {own, own, own, own}), tested,
                                 0x01010101U << shift);
}

Value FieldDecoder::gather_row(const Field& field, int weight, const Address& table) {
  if (field.width > 8) return builder_.gather(table, code(field, format_.place(field, weight)));
  const auto [codes, byte] = neighbouring_codes(field, weight, kQuad);
  return builder_.gather(table, codes, byte);
}

// One gather brings the levels of up to eight columns, which later quads share.
LaneBit FieldDecoder::gathered_level(const Field& field, int weight) {
  const int per_word = field.level_bits() <= 4 ? 8 : 4;
  const auto position = [&](int column) { return column % 4 * 8 + column % per_word / 4 * 4; };
  const EntryPlace place = format_.place(field, weight);
  const int first = place.column / per_word * per_word;
  const auto [known, is_new] = rows_.try_emplace({place.cell, place.byte_offset, first});
  if (is_new) {
    const auto [table, is_first_use] = packed_levels_.try_emplace({&field, first});
    if (is_first_use) {
      const std::vector levels = pack_levels<std::uint32_t>(field, first, per_word, position);
      table->second = builder_.intern(std::as_bytes(std::span(levels)));
    }
    known->second = gather_row(field, weight, table->second);
  }
  return {known->second, position(place.column)};
}

// A row's levels fill four nibbles, which then spread to the high halves of four bytes.
LaneBit FieldDecoder::permuted_level(const Field& field, int weight) {
  const auto within_nibble = [&](int column) { return column / kQuad * field.level_bits(); };
  const EntryPlace place = format_.place(field, weight);
  const auto [known, is_new] = rows_.try_emplace({place.cell, place.byte_offset, 0});
  if (is_new) {
    const auto table = pack_levels<std::uint16_t>(field, 0, field.columns, [&](int column) {
      return column % 2 * 8 + column % 4 / 2 * 4 + within_nibble(column);
    });
    const auto [codes, half] = neighbouring_codes(field, weight, 2);
    const Value twice = builder_.move_bytes(look_up_words(builder_, table, codes),
                                            {2 * half, 2 * half + 1, 2 * half, 2 * half + 1});
    known->second = builder_(Op::multiply16, twice, builder_.splat(1 << 16 | 16));
  }
  return {known->second, place.column % kQuad * 8 + 4 + within_nibble(place.column)};
}

// A byte holds the levels of as many columns as fit, and one lookup finds it for four cells.
LaneBit FieldDecoder::byte_permuted_level(const Field& field, int weight) {
  const int per_byte = columns_in_byte(field);
  const auto position = [&](int column) { return column % per_byte * field.level_bits(); };
  const EntryPlace place = format_.place(field, weight);
  const int first = place.column / per_byte * per_byte;
  const auto [known, is_new] = permuted_bytes_.try_emplace({place.cell, place.byte_offset, first});
  if (is_new) {
    const auto [cells, own] = neighbours(field, weight, kQuad);
    const Value low = neighbouring_codes(field, weight, kQuad).first;
    const Value high = neighbouring_codes(field, weight, kQuad, 8).first;
    const Value bytes = permute_bytes(
        builder_, pack_levels<std::uint8_t>(field, first, per_byte, position), low, high);
    for (int i = 0; i < std::ssize(cells); ++i)
      permuted_bytes_[{cells[i].cell, cells[i].byte_offset, first}] = {bytes, 8 * i};
  }
  return {known->second.word, known->second.bit + position(place.column)};
}

// Each column of a small table is looked up for four cells at once, and the quad picks its bytes.
Value FieldDecoder::shuffled_quad(const Field& field, int weight, int step, int shift) {
  std::map<Value, std::array<int, kQuad>> picks;
  for (int byte = 0; byte < kQuad; ++byte) {
    const int own = weight + byte * step;
    const auto [codes, part] = neighbouring_codes(field, own, kQuad);
    const auto column = pack_levels<std::uint8_t>(field, format_.place(field, own).column, 1,
                                                  [&](int /*column*/) { return shift; });
    const Value levels = look_up_bytes(builder_, column, codes);
    picks.try_emplace(levels, std::array{-1, -1, -1, -1}).first->second[byte] = part;
  }
  Value quad = kNoValue;
  for (const auto& [levels, bytes] : picks)
    quad = builder_.accumulate(Op::bit_or, quad, builder_.move_bytes(levels, bytes));
  return quad;
}

Value FieldDecoder::table_quad(const Field& field, int weight, int step, int shift) {
  const std::size_t rows = field.level_of.size() / field.columns;
  const bool by_bytes =
      builder_.target().has(kAvx512Vbmi) &&
      rows * ceil_div(field.columns, columns_in_byte(field)) <= kMostPermutedBytes;
  const bool permutes = by_bytes || (builder_.target().has(kAvx512) && rows <= kMostPermutedWords &&
                                     ceil_div(field.columns, kQuad) * field.level_bits() <= 4);
  if (!permutes && field.width <= kMostShuffledBits && field.columns <= kQuad)
    return shuffled_quad(field, weight, step, shift);
  // The bits above a gathered level are zero, and taking them along can spare a mask.
  const int bits = !permutes && field.columns <= kQuad && shift == 0 ? 8 : field.level_bits();
  std::vector<Wire> wires;
  for (int byte = 0; byte < kQuad; ++byte) {
    const int own = weight + byte * step;
    const LaneBit level = by_bytes   ? byte_permuted_level(field, own)
                          : permutes ? permuted_level(field, own)
                                     : gathered_level(field, own);
    for (int bit = 0; bit < bits; ++bit) {
      wires.push_back({{level.word, level.bit + bit}, 8 * byte + shift + bit});
    }
  }
  return route_bits(builder_, wires);
}

Value FieldDecoder::level_quad(const Field& field, int weight, int step, int shift) {
  const auto [known, is_new] = quads_.try_emplace({&field, weight, step, shift});
  if (!is_new) return known->second;
  Places places{};
  for (int byte = 0; byte < kQuad; ++byte)
    places[byte] = format_.place(field, weight + byte * step);
  const auto all_share = [&](auto member) {
    return std::ranges::all_of(places,
                               [&](auto& place) { return place.*member == places[0].*member; });
  };
  if (field.is_computed()) {
    return known->second = computed_quad(builder_, field, places, shift,
                                         [&](const EntryPlace& place, int to, auto& wires) {
                                           wire(field, place, to, wires);
                                         });
  }
  if (field.level_of.empty()) return known->second = code_quad(field, places, shift);
  if (field.type == FieldType::base3) {
    const Value digits = all_share(&EntryPlace::column) ? base3_quad(field, places)
                                                        : mixed_base3_quad(field, places);
    return known->second = builder_.shift(Op::shift_left32, digits, shift);
  }
  if (field.type == FieldType::parity && all_share(&EntryPlace::cell) &&
      all_share(&EntryPlace::byte_offset)) {
    return known->second = parity_quad(field, weight, places, shift);
  }
  return known->second = table_quad(field, weight, step, shift);
}

std::pair<Value, int> FieldDecoder::level_byte(const Field& field, int weight) {
  const int quad_weights = kQuad * field.span;
  const int first = weight / quad_weights * quad_weights;
  if (first + quad_weights <= format_.unit_weights) {
    return {level_quad(field, first, field.span), (weight - first) / field.span};
  }
  if (field.level_of.empty() && !field.is_computed())
    return {code(field, format_.place(field, weight)), 0};
  return {level_quad(field, weight, 0), 0};
}

Value FieldDecoder::low_bits(const Field& field, int weight) {
  std::vector<Wire> wires;
  wire(field, format_.place(field, weight), 0, wires);
  const LaneBit first = wires[0].from;
  const bool is_one_piece = std::ranges::all_of(wires, [&](const Wire& bit) {
    return bit.from.word == first.word && bit.from.bit == first.bit + bit.to;
  });
  if (is_one_piece) return builder_.shift(Op::shift_right32, first.word, first.bit);
  const auto [levels, byte] = level_byte(field, weight);
  return builder_.shift(Op::shift_right32, levels, 8 * byte);
}

Value FieldDecoder::code_pair(const Field& field, int weight) {
  std::vector<Wire> wires;
  for (const int half : {0, 1}) wire(field, format_.place(field, weight + half), 16 * half, wires);
  return route_bits(builder_, wires);
}

Value FieldDecoder::level_value(const Field& field, int weight) {
  const auto [levels, byte] = level_byte(field, weight);
  if (field.type == FieldType::sint) {
    return builder_(Op::int_to_float, signed_bits(builder_, levels, 8 * byte, field.width));
  }
  if (field.type == FieldType::e4m3) return e4m3_in_quad(builder_, levels, byte);
  // Without permutes across a whole table, a byte shuffle is the cheaper lookup.
  if (field.type == FieldType::table && !builder_.target().has(kAvx512) &&
      field.levels.size() <= kShuffleEntries && std::ranges::all_of(field.levels, is_signed_byte)) {
    std::vector<std::uint8_t> table(field.levels.size());
    std::ranges::transform(field.levels, table.begin(),
                           [](float level) { return static_cast<int>(level); });
    const Value bytes = look_up_bytes(builder_, table, levels);
    return builder_(Op::int_to_float, signed_bits(builder_, bytes, 8 * byte, 8));
  }
  const Value level = builder_.unsigned_byte(levels, byte);
  if (field.type == FieldType::table) return look_up_floats(builder_, field.levels, level);
  return field.is_float() ? float_value(builder_, field, level) : builder_(Op::int_to_float, level);
}

Value FieldDecoder::value(const Field& field, int weight) {
  const bool alone = field.is_computed()
                         ? field.type == FieldType::uint
                         : field.is_float() && field.span * kQuad > format_.unit_weights;
  if (!field.levels.empty() && !alone) return level_value(field, weight);
  const EntryPlace place = format_.place(field, weight);
  const Value bits =
      emit_steps(builder_, field.computation, code(field, place), {&place.column, 1});
  if (field.is_float()) return float_value(builder_, field, bits);
  if (field.type == FieldType::uint) return builder_(Op::int_to_float, bits);
  if (field.type == FieldType::sint) {
    return builder_(Op::int_to_float, signed_bits(builder_, bits, 0, field.width));
  }
  const Value row = builder_(Op::multiply32, bits, builder_.splat(field.columns));
  const auto [table, is_first_use] = value_tables_.try_emplace(&field);
  if (is_first_use) table->second = builder_.intern(std::as_bytes(std::span(field.values)));
  return builder_.gather(table->second, builder_(Op::add32, row, builder_.splat(place.column)));
}

}  // namespace qj
