// Brings bits from anywhere in one stored row into the lanes of a vector.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "formats/descriptor/field.hpp"
#include "jit/ir/builder.hpp"

namespace qj {

// A cell, and the bit of the row from which its runs count.
struct PlacedCell {
  const Cell* cell;
  int origin;
};

// It reads one row, so many strides after Pointer::weights, and no byte outside it.
class RowBits {
 public:
  RowBits(Builder& builder, int row_bytes, int row);

  // Each takes a cell for each lane, all of `width` bits. The second leaves anything above them.
  Value codes(std::span<const PlacedCell> cells, int width) const;
  Value low_bits(std::span<const PlacedCell> cells) const;
  // Where the cells lie, if each is `bytes` whole bytes, `step` bytes after the one before.
  std::optional<Address> as_array(std::span<const PlacedCell> cells, int bytes, int step) const;

 private:
  static constexpr int kAbsent = -1;
  using Lanes = std::array<int, 16>;

  // Bits [to, to + width) of some lanes' codes, and the bit of the row at which each lane's start.
  struct Piece {
    int to;
    int width;
    Lanes from;
  };
  // A vector that holds a piece, and how many of its bits each lane may have set.
  struct Loaded {
    Value value;
    Lanes at;
    int bits;
  };

  Value join(std::span<const PlacedCell> cells, std::uint32_t wanted) const;
  std::vector<Piece> pieces_of(std::span<const PlacedCell> cells) const;
  std::vector<Piece> by_window(const Piece& piece) const;
  std::optional<Loaded> load_elements(const Piece& piece) const;
  Loaded load_window(const Piece& piece) const;
  // Moves each lane's part to bit `to`.
  Value align(const Loaded& loaded, int to) const;
  Value shift_each(Op by_one, Op by_each, Value value, const Lanes& counts) const;
  Value constant(const Lanes& lanes) const;

  Builder& builder_;
  int lanes_;
  int row_bytes_;
  int row_;
  int window_bytes_;
};

}  // namespace qj
