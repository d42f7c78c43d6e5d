#include <fmt/format.h>

#include <algorithm>

#include "authoring/byte_map.hpp"
#include "speed/report/markup.hpp"

namespace jitbench {
namespace {

// In pixels, for a monospace font of kFontSize.
constexpr int kFontSize = 11;
constexpr int kCharacterWidth = 7;
constexpr int kLineHeight = 16;
constexpr int kCellHeight = 24;
constexpr int kGap = 6;
constexpr int kRowHeight = kLineHeight + kCellHeight + kGap;
constexpr int kMargin = 16;
constexpr int kPreferredWidth = 1000;

const char* fill_of(const Segment& segment) {
  constexpr std::array kFills{"#bfe3f5", "#fbe3a6", "#c5e8c0", "#e6cdf0",
                              "#f8c9bd", "#c9d0f7", "#b9ebe0", "#e8ddc8"};
  return segment.field == kReserved ? "#eeeeee" : kFills[segment.field % kFills.size()];
}

// Each byte is drawn to a scale at which its labels fit.
int bit_width_of(const MappedByte& byte) {
  int characters = 2;
  for (const Segment& segment : byte) {
    characters = std::max(characters, (segment.characters() + segment.width - 1) / segment.width);
  }
  return kCharacterWidth * characters;
}

// Grows downwards, a line or a region at a time.
class Drawing {
 public:
  void add_line(std::string_view text, bool bold) {
    body_ += svg_text(kMargin, bottom_ + kFontSize, text, bold ? R"(font-weight="bold")" : "");
    right_ = std::max(right_, kMargin + kCharacterWidth * static_cast<int>(text.size()));
    bottom_ += kLineHeight + kGap;
  }

  void add_region(const Region& region) {
    int x = kMargin;
    for (std::size_t index = 0; index < region.bytes.size(); ++index) {
      const int bit_width = bit_width_of(region.bytes[index]);
      const int width = kByteBits * bit_width;
      if (x != kMargin && x + width > kPreferredWidth) {
        x = kMargin;
        bottom_ += kRowHeight;
      }
      body_ += svg_text(x, bottom_ + kFontSize, fmt::format("byte {}", index), R"(fill="#555555")");
      add_byte(region.bytes[index], x, bit_width);
      right_ = std::max(right_, x + width);
      x += width + kGap;
    }
    bottom_ += kRowHeight;
  }

  std::string finish(std::string_view title) const {
    return fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}")"
        R"( font-family="monospace" font-size="{2}">)"
        "\n<title>{3}</title>\n"
        R"(<rect width="{0}" height="{1}" fill="white"/>)"
        "\n{4}</svg>\n",
        right_ + kMargin, bottom_ + kMargin, kFontSize, escaped(title), body_);
  }

 private:
  void add_byte(const MappedByte& byte, int x, int bit_width) {
    const int top = bottom_ + kLineHeight;
    for (const Segment& segment : byte) {
      const int width = segment.width * bit_width;
      body_ +=
          fmt::format(R"(<rect x="{}" y="{}" width="{}" height="{}" fill="{}" stroke="#333333")"
                      " stroke-width=\"{}\"/>\n",
                      x, top, width, kCellHeight, fill_of(segment), segment.marked ? 3 : 0.5);
      body_ +=
          svg_text(x + width / 2.0, top + kLineHeight, segment.label, R"(text-anchor="middle")");
      x += width;
    }
  }

  std::string body_;
  int right_ = 0;
  int bottom_ = kMargin;
};

}  // namespace

std::string draw_svg(const ByteMap& map) {
  Drawing drawing;
  drawing.add_line(map.title, /*bold=*/true);
  drawing.add_line(map.legend, /*bold=*/false);
  for (const Region& region : map.regions) {
    drawing.add_line(region.name + ", each byte from bit 0 to bit 7", /*bold=*/true);
    drawing.add_region(region);
  }
  return drawing.finish(map.title);
}

}  // namespace jitbench
