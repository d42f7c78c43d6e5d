#include "formats/layout/matrix.hpp"

#include <algorithm>
#include <cstring>

#include "formats/arithmetic.hpp"

namespace qj {

const char* order_name(Order order) {
  if (order == Order::panel) return "panel";
  return order == Order::row_major ? "row-major" : "input-major";
}

Geometry::Geometry(const Format& format, Order order, std::uint64_t rows, std::uint64_t in,
                   std::uint64_t stride)
    : format(&format), order(order), rows(rows), in(in) {
  if (in % format.in_multiple != 0) {
    const bool fits_swapped = rows != 0 && rows % format.in_multiple == 0;
    fail(
        Fault::argument,
        "in = {} ends inside a block: {} needs a multiple of {}. Shapes are [out, in] = [{}, {}]{}",
        in, format.name, format.in_multiple, rows, in,
        fits_swapped ? "; check that they are not swapped" : "");
  }
  checked_size(std::max<std::uint64_t>(rows, 1), in);
  units = ceil_div<std::uint64_t>(in, format.unit_weights);
  const std::uint64_t blocks = in / format.block_weights;

  // Every order is `count` runs of `dense` bytes, after the headers if those stand apart.
  std::uint64_t count = rows;
  std::uint64_t dense = checked_size(blocks, format.block_bytes, format.header_bytes);
  std::uint64_t headers = 0;
  if (order == Order::input_major) {
    count = blocks;
    dense = checked_size(rows, format.block_bytes);
    headers = checked_size(rows, format.header_bytes);
  } else if (order == Order::panel) {
    if (stride != 0) fail(Fault::argument, "panels have no stride; pass 0");
    count = ceil_div<std::uint64_t>(rows, kPanelRows);
    dense = checked_size(checked_size(units, format.unit_bytes, format.header_bytes), kPanelRows);
  }
  if (stride != 0 && stride < dense) {
    fail(Fault::argument, "a stride of {} bytes is too short: these {} weights need at least {}",
         stride, order_name(order), dense);
  }
  this->stride = stride != 0 ? stride : dense;
  padded_size = checked_size(count, this->stride, headers);
  size = padded_size - (count != 0 ? this->stride - dense : 0);
}

std::uint64_t Geometry::header_offset(std::uint64_t row) const {
  if (order == Order::input_major) return row * format->header_bytes;
  return (order == Order::panel ? row / kPanelRows : row) * stride;
}

std::uint64_t Geometry::unit_offset(std::uint64_t row, std::uint64_t unit) const {
  if (order == Order::input_major) {
    return header_offset(rows) + unit * format->unit_blocks * stride + row * format->block_bytes;
  }
  const std::uint64_t within_row = format->header_bytes + unit * format->unit_bytes;
  return header_offset(row) + within_row * (order == Order::panel ? kPanelRows : 1);
}

int Geometry::blocks_in(std::uint64_t unit) const {
  if (unit + 1 < units) return format->unit_blocks;
  return static_cast<int>(in - unit * format->unit_weights) / format->block_weights;
}

void Matrix::read_header(std::uint64_t row, std::uint8_t* to) const {
  if (format().header_bytes == 0) return;
  row += first_row;
  const std::uint8_t* from = data + stored.header_offset(row);
  if (stored.order == Order::panel) {
    format().panel_header.extract(from, static_cast<int>(row % kPanelRows), to);
  } else {
    std::memcpy(to, from, format().header_bytes);
  }
}

void Matrix::read_unit(std::uint64_t row, std::uint64_t unit, std::uint8_t* to) const {
  row += first_row;
  const std::uint8_t* from = data + stored.unit_offset(row, unit);
  if (stored.order == Order::panel) {
    return format().panel_unit.extract(from, static_cast<int>(row % kPanelRows), to);
  }
  const int blocks = stored.blocks_in(unit);
  const std::size_t block_bytes = format().block_bytes;
  if (stored.order == Order::row_major) {
    std::memcpy(to, from, blocks * block_bytes);
  } else {
    for (int block = 0; block < blocks; ++block) {
      std::memcpy(to + block * block_bytes, from + block * stored.stride, block_bytes);
    }
  }
  std::fill(to + blocks * block_bytes, to + format().unit_bytes, 0);
}

}  // namespace qj
