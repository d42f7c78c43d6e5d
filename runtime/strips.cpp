#include "runtime/strips.hpp"

#include <cstring>

#include "formats/arithmetic.hpp"

namespace qj {
namespace {

constexpr int kStagingBytes = 16 << 10;
constexpr std::int64_t kLine = 64;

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

void Strips::prefetch(std::int64_t first_strip, std::int64_t strips, std::int64_t first_unit,
                      std::int64_t units, std::int64_t part, std::int64_t parts) const {
  const Format& format = matrix_.format();
  const Geometry& stored = matrix_.stored;
  const std::int64_t runs = stored.order == Order::panel       ? strips
                            : stored.order == Order::row_major ? strips * kPanelRows
                                                               : units * format.unit_blocks;
  const std::int64_t lines = strips * kPanelRows * units * format.unit_bytes / runs / kLine + 1;
  const std::int64_t each = ceil_div(runs * lines, parts);
  const std::uint64_t start = stored.unit_offset(row_of(first_strip), first_unit);
  std::int64_t run = part * each / lines;
  std::int64_t line = part * each % lines;
  for (std::int64_t done = 0; done < each && run < runs; ++done) {
    const std::uint64_t offset = start + run * stored.stride + line * kLine;
    if (offset < stored.size) __builtin_prefetch(matrix_.data + offset, 0, 2);
    if (++line == lines) std::tie(run, line) = std::tuple(run + 1, 0);
  }
}

}  // namespace qj
