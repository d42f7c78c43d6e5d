#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/descriptor/format.hpp"

namespace qj {

// Writes one field along a row-major row in which its bits are still zero.
class FieldWriter {
 public:
  // The field's part of a joined code starts at bit `shift`.
  FieldWriter(const Format& format, const Field& field, int shift);

  // One joined code for each entry.
  void write(std::span<const std::uint32_t> codes, std::uint8_t* row) const;

 private:
  // `count` numbers of a block, whose bits go to the same place in `count` bytes.
  struct Piece {
    int move;  // of the bits, to the left
    std::uint32_t mask;
    std::ptrdiff_t number;
    std::ptrdiff_t byte;
    std::ptrdiff_t count = 1;
    std::ptrdiff_t number_step = 0;
    std::ptrdiff_t byte_step = 0;

    auto operator<=>(const Piece&) const = default;
    // Takes in `next`, a single number, if that continues it.
    bool absorb(const Piece& next);
    void put(const std::uint32_t* numbers, std::uint8_t* bytes) const;
  };

  void add_pieces(int number, const Cell& cell, int first_byte, int shift);
  void merge_pieces();
  std::vector<std::uint32_t> join_digits(std::span<const std::uint32_t> codes) const;
  void place(const std::uint32_t* numbers, std::ptrdiff_t per_block, std::ptrdiff_t blocks,
             std::uint8_t* row) const;

  const Field* field_;
  int shift_;
  std::ptrdiff_t block_step_;  // in bytes
  std::vector<Piece> pieces_;
};

}  // namespace qj
