#include "formats/quantize/codes.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>
#include <vector>

#include "formats/arithmetic.hpp"
#include "formats/quantize/refusal.hpp"

namespace qj {
namespace {

constexpr std::array<std::uint32_t, 5> kDigitWeights = {81, 27, 9, 3, 1};
constexpr std::uint32_t kBase3Numbers = 243;

// The same place in `count` blocks, `step` bytes apart.
struct Blocks {
  std::uint8_t* first;
  std::size_t step;
  std::size_t count;
};

// Sets a cell, still zero, of each block to the bits of its code from `shift` up. Going through
// all blocks for each byte keeps the shifts and masks out of the inner loop.
void fill_cells(Blocks blocks, const Cell& cell, const std::uint32_t* codes, std::size_t code_step,
                int shift) {
  for (const BitRun run : cell) {
    for (int bit = run.first; bit < run.first + run.width;) {
      const int width = std::min(8 - bit % 8, run.first + run.width - bit);
      const std::uint32_t mask = low_mask(width) << bit % 8;
      const int turn = (bit % 8 - shift) & 31;
      std::uint8_t* byte = blocks.first + bit / 8;
      for (std::size_t block = 0; block < blocks.count; ++block, byte += blocks.step) {
        *byte |= std::rotl(codes[block * code_step], turn) & mask;
      }
      bit += width;
      shift += width;
    }
  }
}

void write_digits(Blocks blocks, const Field& field, std::span<const std::uint32_t> codes,
                  int shift) {
  const std::size_t cells = field.cells.size();
  std::vector<std::uint32_t> numbers(blocks.count * cells);
  const std::uint32_t* code = codes.data();
  for (std::size_t block = 0; block < blocks.count; ++block) {
    for (const Entry& entry : field.entries) {
      numbers[block * cells + entry.cell] += (*code++ >> shift & 3) * kDigitWeights[entry.column];
    }
  }
  // Decoding truncates, so the fraction is rounded up.
  for (std::uint32_t& number : numbers) number = ceil_div(number * 256, kBase3Numbers);
  for (std::size_t cell = 0; cell < cells; ++cell)
    fill_cells(blocks, field.cells[cell], &numbers[cell], cells, 0);
}

void write_field(Blocks blocks, const Field& field, std::span<const std::uint32_t> codes,
                 int shift) {
  if (field.type == FieldType::base3) return write_digits(blocks, field, codes, shift);
  const std::size_t entries = field.entries.size();
  for (std::size_t entry = 0; entry < entries; ++entry) {
    fill_cells(blocks, field.cells[field.entries[entry].cell], &codes[entry], entries, shift);
  }
}

}  // namespace

void require_scalar_codes(const Format& format) {
  for (const Field& field : format.fields) {
    std::set<std::pair<int, int>> places;
    for (const Entry& entry : field.entries) places.emplace(entry.cell, entry.column);
    const bool is_vector = field.columns > 1 && field.type != FieldType::base3;
    if (!is_vector && places.size() == field.entries.size()) continue;
    refuse_to_quantize(format, fmt::format("a code of '{}' stands for a vector of values, and only "
                                           "scalar codes can be searched",
                                           field.name));
  }
}

int code_bits(const Field& field) { return field.type == FieldType::base3 ? 2 : field.width; }

int code_bits(const Format& format, std::span<const int> fields) {
  int bits = 0;
  for (const int index : fields) bits += code_bits(format.fields[index]);
  return bits;
}

float code_value(const Field& field, std::uint32_t code) {
  if (field.type == FieldType::base3) return code < 3 ? static_cast<float>(code) : NAN;
  // Decoders disagree on these.
  const bool special = (field.type == FieldType::ue4m3 && code >= 0x7F) ||
                       (field.type == FieldType::power_of_two && code == 0xFF);
  return special ? NAN : field.decode(code, 0);
}

void write_codes(const Format& format, std::span<const int> fields,
                 std::span<const std::uint32_t> codes, std::uint8_t* row) {
  int shift = 0;
  for (const int index : fields) {
    const Field& field = format.fields[index];

    const int copies = field.scope == Scope::group ? format.in_multiple / format.block_weights : 1;
    std::uint8_t* block = field.scope == Scope::row ? row : row + format.header_bytes;
    const std::size_t step = static_cast<std::size_t>(copies) * format.block_bytes;
    for (int copy = 0; copy < copies; ++copy, block += format.block_bytes) {
      write_field({block, step, codes.size() / field.entries.size()}, field, codes, shift);
    }
    shift += code_bits(field);
  }
}

}  // namespace qj
