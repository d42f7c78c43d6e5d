#include <fmt/format.h>

#include <algorithm>

#include "authoring/byte_map.hpp"
#include "io/printable.hpp"

namespace jitbench {
namespace {

constexpr int kLeastCharactersPerBit = 7;

// Whether a byte lies halfway between its neighbours, so that a reader can infer it.
bool is_implied(const std::vector<MappedByte>& bytes, std::size_t index) {
  if (index == 0 || index + 1 >= bytes.size()) return false;
  const MappedByte& byte = bytes[index];
  const MappedByte& before = bytes[index - 1];
  const MappedByte& after = bytes[index + 1];
  const auto alike = [](const Segment& a, const Segment& b) {
    return a.field == b.field && a.code_bit == b.code_bit && a.width == b.width;
  };
  if (!std::ranges::equal(byte, before, alike) || !std::ranges::equal(byte, after, alike)) {
    return false;
  }
  for (std::size_t i = 0; i < byte.size(); ++i) {
    if (byte[i].marked || 2 * byte[i].entry != before[i].entry + after[i].entry) return false;
  }
  return true;
}

std::string coloured(const std::string& text, const Segment& segment) {
  constexpr std::array kAnsiColours{36, 33, 32, 35, 34, 31};
  if (segment.field == kReserved) return text;
  return fmt::format("\x1b[{}{}m{}\x1b[0m", segment.marked ? "7;" : "",
                     kAnsiColours[segment.field % kAnsiColours.size()], text);
}

int characters_of(const MappedByte& byte) {
  int characters = 0;
  for (const Segment& segment : byte) characters += segment.characters();
  return characters;
}

// Borders lie under their bits, except where a long label must borrow from its neighbours.
std::string draw_byte(const MappedByte& byte, int bit_width, bool colour) {
  std::string text = "|";
  int bits = 0;
  int left = 0;
  int still_needed = characters_of(byte);
  for (const Segment& segment : byte) {
    bits += segment.width;
    still_needed -= segment.characters();
    const int right = std::clamp(bits * bit_width, left + segment.characters(),
                                 kByteBits * bit_width - still_needed);
    const std::string cell = fmt::format("{:^{}}", segment.label, right - left - 1);
    text += (colour ? coloured(cell, segment) : cell) + '|';
    left = right;
  }
  return text;
}

std::string draw_region(const Region& region, bool colour) {
  const int fullest = characters_of(std::ranges::max(region.bytes, {}, characters_of));
  const int bit_width = std::max(kLeastCharactersPerBit, (fullest + kByteBits - 1) / kByteBits);
  std::string text = fmt::format("\n{}\nbyte  bit 0", region.name);
  for (int bit = 1; bit < kByteBits; ++bit) text += fmt::format("{:>{}}", bit, bit_width);
  text += '\n';
  for (std::size_t index = 0; index < region.bytes.size(); ++index) {
    const bool follows_implied = index != 0 && is_implied(region.bytes, index - 1);
    if (is_implied(region.bytes, index) && follows_implied) {
      if (!is_implied(region.bytes, index - 2)) text += "   :\n";
      continue;
    }
    text += fmt::format("{:4}    {}\n", index, draw_byte(region.bytes[index], bit_width, colour));
  }
  return text;
}

}  // namespace

std::string draw_text(const ByteMap& map, bool colour) {
  std::string text = printable(map.title) + '\n';
  for (const Region& region : map.regions) text += draw_region(region, colour);
  return text + printable(map.legend, true) + '\n';
}

}  // namespace jitbench
