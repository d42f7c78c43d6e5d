// What each bit of a block and of a row header holds, and two ways to draw that.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "io/settings.hpp"

namespace jitbench {

inline constexpr int kByteBits = 8;
inline constexpr int kReserved = -1;

// Adjacent bits of one byte that are adjacent in one code too.
struct Segment {
  int field = kReserved;
  int entry = 0;     // the first that reads them
  int code_bit = 0;  // where they start in the code
  int width = 1;
  bool marked = false;
  std::string label;

  // For the label and a border.
  int characters() const { return static_cast<int>(label.size()) + 1; }
};

using MappedByte = std::vector<Segment>;  // from bit 0 up

struct Region {
  std::string name;
  std::vector<MappedByte> bytes;
};

struct ByteMap {
  std::string title;
  std::string legend;
  std::vector<Region> regions;
};

// Marks the bits that `element` of a row reads.
ByteMap map_bytes(const Format& format, std::optional<std::uint64_t> element);

// Leaves out bytes that only continue a pattern.
std::string draw_text(const ByteMap& map, bool colour);
std::string draw_svg(const ByteMap& map);

// Not counting a row header.
double bits_per_weight(const qj_format_info& info);

}  // namespace jitbench
