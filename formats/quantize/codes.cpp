#include "formats/quantize/codes.hpp"

#include <array>
#include <cmath>
#include <set>
#include <vector>

#include "formats/arithmetic.hpp"
#include "formats/quantize/refusal.hpp"

namespace qj {
namespace {

constexpr std::array<std::uint32_t, 5> kDigitWeights = {81, 27, 9, 3, 1};
constexpr std::uint32_t kBase3Numbers = 243;

// For a cell that is still zero. Going by bytes avoids the stalls of write_cell, whose eight-byte
// loads each overlap the store before.
void fill_cell(std::uint8_t* bytes, const Cell& cell, std::uint64_t code) {
  for (const BitRun run : cell) {
    const unsigned first = run.first;
    std::uint64_t bits = (code & low_mask(run.width)) << first % 8;
    for (unsigned byte = first / 8; 8 * byte < first + run.width; ++byte, bits >>= 8) {
      bytes[byte] |= bits;
    }
    code >>= run.width;
  }
}

// Takes one field's share of the joined codes to its cells.
class FieldWriter {
 public:
  FieldWriter(const Field& field, int shift)
      : field_(field), shift_(shift), mask_(low_mask(code_bits(field))) {}

  void write(const std::uint32_t* codes, std::uint8_t* block) {
    if (field_.type == FieldType::base3) return write_digits(codes, block);
    for (const Entry& entry : field_.entries) {
      fill_cell(block, field_.cells[entry.cell], own(*codes++));
    }
  }

 private:
  std::uint32_t own(std::uint32_t joined) const { return (joined >> shift_) & mask_; }

  void write_digits(const std::uint32_t* codes, std::uint8_t* block) {
    numbers_.assign(field_.cells.size(), 0);
    for (const Entry& entry : field_.entries) {
      numbers_[entry.cell] += own(*codes++) * kDigitWeights[entry.column];
    }
    // Decoding truncates, so the fraction is rounded up.
    for (std::size_t cell = 0; cell < numbers_.size(); ++cell) {
      fill_cell(block, field_.cells[cell], ceil_div(numbers_[cell] * 256, kBase3Numbers));
    }
  }

  const Field& field_;
  int shift_;
  std::uint32_t mask_;
  std::vector<std::uint32_t> numbers_;
};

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
    FieldWriter writer(field, shift);
    const int copies = field.scope == Scope::group ? format.in_multiple / format.block_weights : 1;
    std::uint8_t* block = field.scope == Scope::row ? row : row + format.header_bytes;
    for (std::size_t first = 0; first < codes.size(); first += field.entries.size()) {
      for (int copy = 0; copy < copies; ++copy, block += format.block_bytes) {
        writer.write(&codes[first], block);
      }
    }
    shift += code_bits(field);
  }
}

}  // namespace qj
