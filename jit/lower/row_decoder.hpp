// Emits the weights of one stored row along the lanes, with the interpreter's roundings. A product
// gives each row a lane instead, but a weighted sum of rows needs them this way.
#pragma once

#include <map>

#include "formats/descriptor/format.hpp"
#include "jit/lower/row_bits.hpp"

namespace qj {

int row_bytes_of(const Format& format, int width);

class RowDecoder {
 public:
  // For a row of `width` weights that lies `row` strides after Pointer::weights.
  RowDecoder(Builder& builder, const Format& format, int width, int row = 0);

  // A vector of weights from `first` on, before any transform. Lanes past the row repeat its last.
  Value decode(int first);

 private:
  // What each lane reads of one field.
  struct Reading {
    std::vector<PlacedCell> cells;
    std::vector<int> columns;
    bool is_uniform = true;
  };

  Reading read(const Field& field, int first) const;
  Value field_value(const Field& field, const Reading& reading);
  Value codes(const Field& field, const Reading& reading);
  Value look_up(const Field& field, const Reading& reading);
  bool fits_a_permute(const Field& field) const;
  Value evaluate(std::span<const Value> field_values);

  Builder& builder_;
  const Format& format_;
  int width_;
  RowBits bits_;
  std::map<const Field*, Address> large_tables_;
};

}  // namespace qj
