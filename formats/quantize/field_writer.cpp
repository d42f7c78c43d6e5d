#include "formats/quantize/field_writer.hpp"

#include <algorithm>
#include <array>
#include <type_traits>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

constexpr std::array<std::uint32_t, 5> kDigitWeights = {81, 27, 9, 3, 1};
constexpr std::uint32_t kBase3Numbers = 243;

}  // namespace

// A number is an entry's code, or the joined digits of a base-3 cell.
FieldWriter::FieldWriter(const Format& format, const Field& field, int shift)
    : field_(&field), shift_(shift) {
  const int copies = field.scope == Scope::group ? format.in_multiple / format.block_weights : 1;
  block_step_ = std::ptrdiff_t{copies} * format.block_bytes;
  const bool joins_digits = field.type == FieldType::base3;
  for (int copy = 0; copy < copies; ++copy) {
    const int first_byte =
        field.scope == Scope::row ? 0 : format.header_bytes + copy * format.block_bytes;
    for (int i = 0; i < (joins_digits ? field.cells.size() : field.entries.size()); ++i) {
      add_pieces(i, field.cells[joins_digits ? i : field.entries[i].cell], first_byte,
                 joins_digits ? 0 : shift);
    }
  }
  merge_pieces();
}

void FieldWriter::add_pieces(int number, const Cell& cell, int first_byte, int shift) {
  for (const BitRun run : cell) {
    for (int bit = run.first; bit < run.first + run.width;) {
      const int width = std::min(8 - bit % 8, run.first + run.width - bit);
      pieces_.push_back(
          {bit % 8 - shift, low_mask(width) << bit % 8, number, first_byte + bit / 8});
      bit += width;
      shift += width;
    }
  }
}

void FieldWriter::merge_pieces() {
  std::ranges::sort(pieces_);
  std::vector<Piece> merged;
  for (const Piece& piece : pieces_) {
    if (merged.empty() || !merged.back().absorb(piece)) merged.push_back(piece);
  }
  pieces_ = std::move(merged);
}

bool FieldWriter::Piece::absorb(const Piece& next) {
  if (next.move != move || next.mask != mask) return false;
  if (count == 1) {
    number_step = next.number - number;
    byte_step = next.byte - byte;
  }
  if (next.number != number + count * number_step || next.byte != byte + count * byte_step)
    return false;
  ++count;
  return true;
}

void FieldWriter::Piece::put(const std::uint32_t* numbers, std::uint8_t* bytes) const {
  const int left = std::max(move, 0);
  const int right = std::max(-move, 0);
  const auto loop = [=, *this, from = numbers + number](std::uint8_t* __restrict to, auto from_step,
                                                        auto to_step) {
    for (std::ptrdiff_t i = 0; i < count; ++i)
      to[i * to_step] |= (from[i * from_step] << left >> right) & mask;
  };
  // Constant steps let the compiler vectorize it.
  constexpr std::integral_constant<int, 1> kOne;
  if (number_step == 1 && byte_step == 1) return loop(bytes + byte, kOne, kOne);
  loop(bytes + byte, number_step, byte_step);
}

void FieldWriter::write(std::span<const std::uint32_t> codes, std::uint8_t* row) const {
  const std::ptrdiff_t entries = std::ssize(field_->entries);
  const std::ptrdiff_t blocks = std::ssize(codes) / entries;
  if (field_->type != FieldType::base3) return place(codes.data(), entries, blocks, row);
  place(join_digits(codes).data(), std::ssize(field_->cells), blocks, row);
}

std::vector<std::uint32_t> FieldWriter::join_digits(std::span<const std::uint32_t> codes) const {
  const std::size_t cells = field_->cells.size();
  std::vector<std::uint32_t> numbers(codes.size() / field_->entries.size() * cells);
  const std::uint32_t* code = codes.data();
  for (std::size_t first = 0; first < numbers.size(); first += cells) {
    for (const Entry& entry : field_->entries) {
      numbers[first + entry.cell] += (*code++ >> shift_ & 3) * kDigitWeights[entry.column];
    }
  }
  // Decoding truncates, so the fraction is rounded up.
  for (std::uint32_t& number : numbers) number = ceil_div(number * 256, kBase3Numbers);
  return numbers;
}

void FieldWriter::place(const std::uint32_t* numbers, std::ptrdiff_t per_block,
                        std::ptrdiff_t blocks, std::uint8_t* row) const {
  for (const Piece& piece : pieces_) {
    if (piece.count == 1) {
      Piece{piece.move, piece.mask, piece.number, piece.byte, blocks, per_block, block_step_}.put(
          numbers, row);
      continue;
    }
    for (std::ptrdiff_t block = 0; block < blocks; ++block) {
      piece.put(numbers + block * per_block, row + block * block_step_);
    }
  }
}

}  // namespace qj
