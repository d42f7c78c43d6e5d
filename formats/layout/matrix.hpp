// Where the bytes of packed [out, in] weights lie, in each block order.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "formats/descriptor/format.hpp"

namespace qj {

enum class Order { row_major = 1, input_major, panel };

const char* order_name(Order order);

struct Geometry {
  // Throws if the shape does not suit the format. A stride of 0 means no padding.
  Geometry(const Format& format, Order order, std::uint64_t rows, std::uint64_t in,
           std::uint64_t stride = 0);

  // In panels these two need a row that starts a panel.
  std::uint64_t header_offset(std::uint64_t row) const;
  std::uint64_t unit_offset(std::uint64_t row, std::uint64_t unit) const;
  // Fewer than the format's unit_blocks only where a row ends inside `unit`.
  int blocks_in(std::uint64_t unit) const;
  bool is_padded() const { return padded_size != size; }

  const Format* format;
  Order order;
  std::uint64_t rows;
  std::uint64_t in;
  std::uint64_t units = 0;  // in a row
  // Bytes to the next row (row-major), the row's next block (input-major) or the next panel.
  std::uint64_t stride = 0;
  std::uint64_t size = 0;         // up to the last byte that is used
  std::uint64_t padded_size = 0;  // up to the next expert
};

// Stored column j of a matrix multiplies input inputs[j].
struct InputOrder {
  std::vector<std::uint32_t> inputs;
  std::uint64_t hash;
};

// Rows [first_row, first_row + rows) of stored weights.
struct Matrix {
  Matrix(const Geometry& stored, const std::uint8_t* data)
      : stored(stored), data(data), rows(stored.rows) {}

  const Format& format() const { return *stored.format; }
  // These copy row-major bytes to a buffer with kCellSlack bytes to spare.
  void read_header(std::uint64_t row, std::uint8_t* to) const;
  void read_unit(std::uint64_t row, std::uint64_t unit, std::uint8_t* to) const;

  Geometry stored;
  const std::uint8_t* data;
  std::uint64_t first_row = 0;
  std::uint64_t rows;
  const InputOrder* input_order = nullptr;  // applied to x as it is prepared
};

}  // namespace qj
