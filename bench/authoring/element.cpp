#include "authoring/element.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <quantjit/authoring.hpp>

#include "authoring/byte_map.hpp"
#include "io/table.hpp"
#include "io/terminal.hpp"

namespace jitbench {
namespace {

std::string bits_text(std::span<const std::uint32_t> bits) {
  std::vector<std::string> runs;
  while (!bits.empty()) {
    std::size_t width = 1;
    while (width < bits.size() && bits[width] == bits[0] + width && bits[width] % kByteBits != 0) {
      ++width;
    }
    const std::uint32_t first = bits[0] % kByteBits;
    const std::string within = width == kByteBits ? ""
                               : width == 1       ? fmt::format(" bit {}", first)
                                            : fmt::format(" bits {}-{}", first, first + width - 1);
    runs.push_back(fmt::format("byte {}{}", bits[0] / kByteBits, within));
    bits = bits.subspan(width);
  }
  return fmt::to_string(fmt::join(runs, ", "));
}

}  // namespace

void print_element(const Format& format, std::uint64_t i, std::span<const std::byte> row) {
  const qj_format_info sizes = format.info();
  if (sizes.rotation == 0) {
    print_line(fmt::format("Element {} reads:", i));
  } else {
    const std::uint64_t first = i / sizes.rotation * sizes.rotation;
    print_line(fmt::format("Before the transform mixes elements {} to {}, element {} reads:", first,
                           first + sizes.rotation - 1, i));
  }
  std::vector<Row> lines;
  for (const quantjit::Field& field : quantjit::Field::all_of(format)) {
    const qj_field_info info = field.info();
    const qj_field_place place = field.locate(i);
    const bool in_header = info.scope == QJ_SCOPE_ROW;
    std::string code_text;
    std::string value_text;
    if (!row.empty()) {
      const std::span<const std::byte> bytes =
          in_header ? row.first(sizes.row_header_bytes)
                    : row.subspan(sizes.row_header_bytes + place.block * sizes.block_bytes,
                                  sizes.block_bytes);
      const std::uint32_t code = field.unpack(bytes)[place.entry];
      code_text = info.width > kByteBits ? fmt::format("{:#x}", code)
                                         : fmt::format("0b{:0{}b}", code, info.width);
      value_text = fmt::to_string(field.decode(code, place.column));
    }
    lines.push_back({info.entries > 1 ? fmt::format("{}[{}]", info.name, place.entry) : info.name,
                     in_header ? "row header" : fmt::format("block {}", place.block),
                     bits_text(std::span(place.bits, info.width)),
                     place.column != 0 ? fmt::to_string(place.column) : "", code_text, value_text});
  }
  print_table({{"field"},
               {"in"},
               {"bits, lowest first"},
               {"column", true},
               {"code", true},
               {"value", true}},
              lines);
}

}  // namespace jitbench
