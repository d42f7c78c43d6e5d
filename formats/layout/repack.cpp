#include "formats/layout/repack.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

namespace qj {
namespace {

// Stores up to 16 row-major rows, which start at row `first` of `to`.
void store_rows(const std::uint8_t* rows, std::size_t row_stride, std::uint64_t first,
                const Geometry& to, std::uint8_t* data) {
  const Format& format = *to.format;
  const std::uint8_t* blocks = rows + format.header_bytes;
  if (to.order == Order::panel) {
    std::vector<std::uint32_t> scratch;
    format.panel_header.interleave(rows, row_stride, data + to.header_offset(first), scratch);
    for (std::uint64_t unit = 0; unit < to.units; ++unit) {
      format.panel_unit.interleave(blocks + unit * format.unit_bytes, row_stride,
                                   data + to.unit_offset(first, unit), scratch);
    }
    return;
  }
  const std::uint64_t count = std::min<std::uint64_t>(kPanelRows, to.rows - first);
  for (std::uint64_t row = 0; row < count; ++row) {
    std::copy_n(rows + row * row_stride, format.header_bytes, data + to.header_offset(first + row));
  }
  const std::uint64_t row_blocks = to.in / format.block_weights;
  const bool whole_rows = to.order == Order::row_major;
  const std::size_t piece_bytes = format.block_bytes * (whole_rows ? row_blocks : 1);
  for (std::uint64_t piece = 0; piece < (whole_rows ? 1 : row_blocks); ++piece) {
    for (std::uint64_t row = 0; row < count; ++row) {
      std::copy_n(blocks + row * row_stride + piece * piece_bytes, piece_bytes,
                  data + to.unit_offset(first + row, 0) + piece * to.stride);
    }
  }
}

}  // namespace

void pack_rows(const RowProducer& produce, const Geometry& to, Range rows, std::uint8_t* data) {
  if (to.size == 0) return;
  const Format& format = *to.format;
  const std::size_t row_stride = format.header_bytes + to.units * format.unit_bytes + kCellSlack;
  std::vector<std::uint8_t> staged(kPanelRows * row_stride);
  for_parts(rows, kPanelRows, [&](Range strip) {
    std::ranges::fill(staged, 0);
    for (std::int64_t row = strip.first; row < strip.last; ++row) {
      produce(row, &staged[(row - strip.first) * row_stride]);
    }
    store_rows(staged.data(), row_stride, strip.first, to, data);
  });
}

void repack(const Matrix& from, const Geometry& to, Range rows, std::uint8_t* data) {
  const Format& format = from.format();
  const Geometry& stored = from.stored;
  if (stored.order == to.order && stored.stride == to.stride && from.rows == stored.rows &&
      to.order != Order::input_major) {
    const std::uint64_t first = to.header_offset(rows.first);
    const std::uint64_t last = rows.last == to.rows ? to.size : to.header_offset(rows.last);
    std::copy(from.data + first, from.data + last, data + first);
    return;
  }
  const std::size_t row_bytes = Geometry(format, Order::row_major, 1, to.in).size;
  const auto copy_row = [&](std::uint64_t row, std::uint8_t* bytes) {
    if (stored.order == Order::row_major) {
      std::memcpy(bytes, from.data + stored.header_offset(from.first_row + row), row_bytes);
      return;
    }
    from.read_header(row, bytes);
    for (std::uint64_t unit = 0; unit < to.units; ++unit) {
      from.read_unit(row, unit, bytes + format.header_bytes + unit * format.unit_bytes);
    }
  };
  pack_rows(copy_row, to, rows, data);
}

}  // namespace qj
