#include "formats/descriptor/field_codes.hpp"

#include <algorithm>
#include <vector>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

void check_sizes(const Format& format, const Field& field, std::size_t bytes, std::size_t codes) {
  const bool in_header = field.scope == Scope::row;
  const int region_bytes = in_header ? format.header_bytes : format.block_bytes;
  if (bytes != region_bytes) {
    fail(Fault::argument, "the field {} lies in a {} of {} bytes; pass exactly that, not {}",
         field.name, in_header ? "row header" : "block", region_bytes, bytes);
  }
  if (codes != field.entries.size()) {
    fail(Fault::argument, "the field {} has {} entries; pass a code for each, not {}", field.name,
         field.entries.size(), codes);
  }
}

std::vector<std::uint8_t> with_slack(std::span<const std::uint8_t> bytes) {
  std::vector<std::uint8_t> padded(bytes.size() + kCellSlack);
  std::ranges::copy(bytes, padded.begin());
  return padded;
}

}  // namespace

void unpack_codes(const Format& format, const Field& field, std::span<const std::uint8_t> bytes,
                  std::span<std::uint32_t> codes) {
  check_sizes(format, field, bytes.size(), codes.size());
  const std::vector<std::uint8_t> padded = with_slack(bytes);
  std::ranges::transform(field.entries, codes.begin(), [&](const Entry& entry) {
    return read_cell(padded.data(), field.cells[entry.cell]);
  });
}

void pack_codes(const Format& format, const Field& field, std::span<const std::uint32_t> codes,
                std::span<std::uint8_t> bytes) {
  check_sizes(format, field, bytes.size(), codes.size());
  std::vector<std::uint8_t> padded = with_slack(bytes);
  const auto cell = [&](std::size_t entry) -> const Cell& {
    return field.cells[field.entries[entry].cell];
  };
  for (std::size_t entry = 0; entry < codes.size(); ++entry) {
    check_code(field, codes[entry]);
    write_cell(padded.data(), cell(entry), codes[entry]);
  }
  for (std::size_t entry = 0; entry < codes.size(); ++entry) {
    const std::uint32_t stored = read_cell(padded.data(), cell(entry));
    if (stored == codes[entry]) continue;
    fail(Fault::argument,
         "{}[{}] is {}, but shares its bits with an entry that is {}; give both the same code",
         field.name, entry, codes[entry], stored);
  }
  std::copy_n(padded.begin(), bytes.size(), bytes.begin());
}

void check_code(const Field& field, std::uint32_t code) {
  if (code <= low_mask(field.width)) return;
  fail(Fault::argument, "the code {} does not fit the {} bits of the field {}; the largest is {}",
       code, field.width, field.name, low_mask(field.width));
}

}  // namespace qj
