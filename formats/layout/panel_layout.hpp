// The panel order: a permutation of the bits of a unit, derived from the descriptor.
//
// A unit's bits are dealt into *columns* of 4, 2 or 1 bytes. A panel stores each column for 16 rows
// side by side, so one vector load gives the same column of many rows, a row in each lane. In a
// 4-byte column, byte j holds bits of the j-th cell of a quad: one mask yields four codes.
//
// Users store these bytes, so the permutation must never change. docs/block-orders.md defines it.
#pragma once

#include <cstdint>
#include <vector>

namespace qj {

struct Format;

inline constexpr int kPanelRows = 16;

class PanelLayout {
 public:
  struct Column {
    int offset;  // bytes before it in one row's share; in the panel, 16 times that
    int bytes;
  };
  struct Place {
    int column = -1;
    int bit = 0;
  };

  static PanelLayout of_unit(const Format& format);
  static PanelLayout of_header(const Format& format);

  const std::vector<Column>& columns() const { return columns_; }
  Place place(int bit) const { return places_[bit]; }

  // Both need kCellSlack bytes after each row. `scratch` is resized as needed.
  void interleave(const std::uint8_t* rows, std::size_t row_stride, std::uint8_t* panel,
                  std::vector<std::uint32_t>& scratch) const;
  void extract(const std::uint8_t* panel, int lane, std::uint8_t* row) const;

 private:
  friend class PanelDealer;

  // column |= (the row's word << shift) & mask; a negative shift is to the right.
  struct Move {
    int word;
    int shift;
    std::uint32_t mask;
  };

  void plan_moves();

  std::vector<Column> columns_;
  std::vector<Place> places_;

  std::vector<std::vector<Move>> moves_;  // by column
};

}  // namespace qj
