#include "formats/reference/sample.hpp"

#include <algorithm>
#include <cstring>

#include "formats/layout/repack.hpp"

namespace qj {
namespace {

std::uint32_t sample_float(const Field& field, Random& random) {
  if (field.type == FieldType::power_of_two) {
    const std::uint32_t center = encode_float(field, 0x1p-6F);
    return center ^ (random.next() & (field.width > 1 ? 3 : 1));
  }
  const float magnitude = random.uniform(0x1p-7F, 0x1p-5F);
  const bool negative = field.type != FieldType::ue4m3 && (random.next() & 1) != 0;
  return encode_float(field, negative ? -magnitude : magnitude);
}

}  // namespace

void fill_with_samples(const Geometry& geometry, std::uint64_t seed, std::uint8_t* data) {
  const Format& format = *geometry.format;
  const std::uint64_t blocks = geometry.in / format.block_weights;
  const std::uint64_t row_bytes = format.header_bytes + blocks * format.block_bytes;
  Random random(seed);
  const auto produce = [&](std::uint64_t /*row*/, std::uint8_t* bytes) {
    for (std::uint64_t offset = 0; offset < row_bytes; offset += 8) {
      const std::uint64_t word = random.next();
      std::memcpy(bytes + offset, &word, std::min<std::uint64_t>(8, row_bytes - offset));
    }
    for (const Field& field : format.fields) {
      if (!field.is_float()) continue;
      const bool in_header = field.scope == Scope::row;
      for (std::uint64_t block = 0; block < (in_header ? 1 : blocks); ++block) {
        std::uint8_t* base =
            bytes + (in_header ? 0 : format.header_bytes + block * format.block_bytes);
        for (const Cell& cell : field.cells) write_cell(base, cell, sample_float(field, random));
      }
    }
  };
  pack_rows(produce, geometry, {0, static_cast<std::int64_t>(geometry.rows)}, data);
}

}  // namespace qj
