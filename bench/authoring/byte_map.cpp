#include "authoring/byte_map.hpp"

#include <fmt/format.h>
#include <quantjit/authoring.hpp>

#include <set>

namespace jitbench {
namespace {

using quantjit::Field;

struct Owner {
  int field = kReserved;
  int code_bit = 0;
  std::set<int> entries;
  bool marked = false;

  bool continues(const Owner& below) const {
    return field == below.field && entries == below.entries &&
           (field == kReserved || code_bit == below.code_bit + 1);
  }
};

std::vector<Owner> find_owners(const Format& format, bool header,
                               std::optional<std::uint64_t> element) {
  const qj_format_info sizes = format.info();
  std::vector<Owner> owners(kByteBits * (header ? sizes.row_header_bytes : sizes.block_bytes));
  for (const Field& field : Field::all_of(format)) {
    const qj_field_info info = field.info();
    if ((info.scope == QJ_SCOPE_ROW) != header) continue;
    for (std::uint64_t i = 0; i < sizes.in_multiple; ++i) {
      const qj_field_place place = field.locate(i);
      for (int bit = 0; bit < info.width; ++bit) {
        Owner& owner = owners[place.bits[bit]];
        owner.field = static_cast<int>(field.index());
        owner.code_bit = bit;
        owner.entries.insert(static_cast<int>(place.entry));
        owner.marked |= element && *element % sizes.in_multiple == i;
      }
    }
  }
  return owners;
}

std::string entries_text(const std::set<int>& entries) {
  const int first = *entries.begin();
  const int last = *entries.rbegin();
  if (first == last) return fmt::format("[{}]", first);
  if (last - first + 1 == std::ssize(entries)) return fmt::format("[{}..{}]", first, last);
  return fmt::format("[{},{}{}]", first, *std::next(entries.begin()),
                     entries.size() > 2 ? ",.." : "");
}

std::string label_of(const Format& format, const Owner& lowest, int width) {
  if (lowest.field == kReserved) return "-";
  const qj_field_info info = Field(format, lowest.field).info();
  std::string label = fmt::format("{}{}", lowest.marked ? "*" : "", info.name);
  if (info.entries > 1) label += entries_text(lowest.entries);
  if (width < info.width) label += fmt::format(".{}", lowest.code_bit);
  if (width < info.width && width > 1) label += fmt::format("-{}", lowest.code_bit + width - 1);
  return label;
}

Region map_region(const Format& format, bool header, std::optional<std::uint64_t> element) {
  const std::vector<Owner> owners = find_owners(format, header, element);
  Region region{header ? "Row header" : "Block"};
  for (std::size_t first = 0; first < owners.size();) {
    std::size_t end = first + 1;
    while (end % kByteBits != 0 && owners[end].continues(owners[end - 1])) ++end;
    const Owner& lowest = owners[first];
    const auto width = static_cast<int>(end - first);
    if (first % kByteBits == 0) region.bytes.emplace_back();
    region.bytes.back().push_back(
        {lowest.field, lowest.entries.empty() ? 0 : *lowest.entries.begin(), lowest.code_bit, width,
         lowest.marked, label_of(format, lowest, width)});
    first = end;
  }
  return region;
}

}  // namespace

ByteMap map_bytes(const Format& format, std::optional<std::uint64_t> element) {
  const qj_format_info info = format.info();
  ByteMap map;
  map.title = fmt::format("{}: {} weights in {} bytes, {:.4g} bits a weight", info.name,
                          info.block_weights, info.block_bytes, bits_per_weight(info));
  if (info.rotation != 0) map.title += fmt::format(", transformed in groups of {}", info.rotation);
  map.legend = "f[5].2-3 is bits 2 to 3 of entry 5 of field f; - is reserved";
  if (element) map.legend += fmt::format("; * marks element {}", *element);
  if (info.row_header_bytes != 0) map.regions.push_back(map_region(format, true, element));
  map.regions.push_back(map_region(format, false, element));
  return map;
}

double bits_per_weight(const qj_format_info& info) {
  return static_cast<double>(kByteBits * info.block_bytes) /
         static_cast<double>(info.block_weights);
}

}  // namespace jitbench
