#include "runtime/ops/strips.hpp"

#include <cstring>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

constexpr int kStagingBytes = 16 << 10;

}  // namespace

Strips::Strips(const Matrix& matrix) : matrix_(matrix) {
  const Geometry& stored = matrix.stored;
  const bool padded = stored.order == Order::panel;
  skew_ = padded ? static_cast<int>(matrix.first_row % kPanelRows) : 0;
  count_ = ceil_div<std::int64_t>(skew_ + matrix.rows, kPanelRows);
  whole_strips_ = padded ? count_ : (stored.rows - matrix.first_row) / kPanelRows;
  whole_units_ = padded ? stored.units : stored.in / stored.format->unit_weights;
}

std::int64_t Strips::staged_units() const {
  return std::max(1, kStagingBytes / (kPanelRows * matrix_.format().unit_bytes));
}

std::size_t Strips::staging_bytes() const {
  const Format& format = matrix_.format();
  return kStagingBytes + kPanelRows * (format.header_bytes + format.unit_bytes);
}

Geometry Strips::stage(std::int64_t strip, std::int64_t first_unit, std::int64_t units,
                       std::uint8_t* to) const {
  const Format& format = matrix_.format();
  const Geometry& stored = matrix_.stored;
  const Geometry staged(format, stored.order, kPanelRows, units * format.unit_weights);
  std::memset(to, 0, staged.size);

  const std::uint64_t first = row_of(strip);
  const std::uint64_t rows = std::min<std::uint64_t>(kPanelRows, stored.rows - first);
  const std::uint64_t blocks =
      (units - 1) * format.unit_blocks + stored.blocks_in(first_unit + units - 1);
  for (std::uint64_t row = 0; row < rows; ++row) {
    std::copy_n(matrix_.data + stored.header_offset(first + row), format.header_bytes,
                to + staged.header_offset(row));
  }
  const bool by_row = stored.order == Order::row_major;
  const std::uint8_t* from = matrix_.data + stored.unit_offset(first, first_unit);
  for (std::uint64_t run = 0; run < (by_row ? rows : blocks); ++run) {
    std::memcpy(to + staged.unit_offset(0, 0) + run * staged.stride, from + run * stored.stride,
                (by_row ? blocks : rows) * format.block_bytes);
  }
  return staged;
}

void Strips::list_lines(std::int64_t strips, std::int64_t units,
                        std::span<std::int64_t> offsets) const {
  const Format& format = matrix_.format();
  const Geometry& stored = matrix_.stored;
  const std::int64_t runs = stored.order == Order::panel       ? strips
                            : stored.order == Order::row_major ? strips * kPanelRows
                                                               : units * format.unit_blocks;
  // One more, since a run may start anywhere in a line.
  const std::int64_t lines =
      ceil_div(strips * kPanelRows * units * format.unit_bytes / runs, std::int64_t{kLineBytes}) +
      1;
  // Room to spare goes to repeats, which spread the real requests over the whole time.
  const std::int64_t size = std::ssize(offsets);
  std::int64_t next = 0;
  std::int64_t due = 0;
  for (std::int64_t line = 0; line < lines; ++line) {
    for (std::int64_t run = 0; run < runs; ++run) {
      for (due += size; due >= runs * lines; due -= runs * lines)
        offsets[next++] = run * stored.stride + line * kLineBytes;
    }
  }
}

}  // namespace qj
