// Who computes what: a pure function of shapes, block sizes, shares and memory nodes.
//
// All work is laid out in one sequence, and each share takes an equally costly stretch of it:
//
//   for each node                its part of the strips, which lies in its memory
//     for each batch             the rows of x that meet one matrix
//       for each band of rows    as high as suits the area of a share
//         for each column        as wide as a tile
//           for each tile
//
// So a share is a few rectangles, and no two differ by more than a tile, whatever their number.
#pragma once

#include <cstdint>
#include <span>

#include "dispatch/tuning/tuning.hpp"
#include "formats/range.hpp"

namespace qj {

// Reading and decoding a strip costs about as much as multiplying it by so many rows.
inline constexpr std::int64_t kDecodingRows = 6;
inline constexpr std::int64_t kWideDecodingRows = 36;

// What the kernels and the caches ask of a partition; see Tuning.
struct Blocking {
  std::int64_t direct_rows = 1;  // a batch of up to this many rows is not cut
  std::int64_t tile_rows = 1;
  std::int64_t tile_strips = 1;
  std::int64_t block_rows = 1;
  std::int64_t block_strips = 1;
  std::int64_t share_work = 1;
  std::int64_t decoding_rows = kDecodingRows;  // for the height of bands

  static Blocking of(const Tuning& tuning) {
    return {tuning.direct_rows, tuning.tile_rows,    tuning.tile_strips,
            tuning.block_rows,  tuning.block_strips, tuning.share_work};
  }
};

struct Batch {
  std::int64_t matrix = 0;
  Range rows;  // among those of all batches
};

// One rectangle of the sequence, which is walked column by column.
struct Band {
  Range rows;
  Range strips;
  std::int64_t tile_rows;
  std::int64_t tile_strips;

  std::int64_t strip_cost() const { return rows.size() + kDecodingRows; }
  std::int64_t cost() const { return strips.size() * strip_cost(); }
  Range column_at(std::int64_t strip) const { return strips.within({strip, strip + tile_strips}); }

  struct Corner {
    std::int64_t strip;
    std::int64_t row;
  };

  // The start of the tile that is nearest to so much of the band's cost.
  Corner corner_at(std::int64_t spent) const {
    if (spent <= 0) return {strips.first, rows.first};
    if (spent >= cost()) return {strips.last, rows.first};
    const std::int64_t before = spent / (tile_strips * strip_cost()) * tile_strips;
    const Range column = column_at(strips.first + before);
    const std::int64_t whole = column.size() * strip_cost();
    const std::int64_t tiles =
        (2 * (spent - before * strip_cost()) * rows.size() + whole * tile_rows) /
        (2 * whole * tile_rows);
    if (tiles * tile_rows >= rows.size()) return {column.last, rows.first};
    return {column.first, rows.first + tiles * tile_rows};
  }

  // Calls visit(rows, strips) for the end of a column, whole columns, and the start of one.
  template <class Visit>
  void cut(Range costs, Visit visit) const {
    Corner from = corner_at(costs.first);
    const Corner to = corner_at(costs.last);
    if (from.strip < to.strip && from.row != rows.first) {
      visit(Range{from.row, rows.last}, column_at(from.strip));
      from = {column_at(from.strip).last, rows.first};
    }
    if (from.strip < to.strip) visit(rows, Range{from.strip, to.strip});
    if (from.row < to.row) visit(Range{from.row, to.row}, column_at(to.strip));
  }
};

// Calls visit(rows, strips) for a share of one band, which is never cut into lower ones.
template <class Visit>
void for_rectangles(const Blocking& blocking, std::int64_t rows, std::int64_t strips,
                    bool cuts_rows, Share share, const Visit& visit) {
  const bool direct = rows <= blocking.direct_rows;
  const Band band = {
      {0, rows}, {0, strips}, direct || !cuts_rows ? rows : 1, direct ? 1 : blocking.tile_strips};
  band.cut(share.of(band.cost()), visit);
}

// The shares that suit `threads`, for `rows` in all, which meet `matrices` matrices of [out, in].
std::uint64_t count_shares(const Blocking& blocking, std::int64_t rows, std::int64_t matrices,
                           std::int64_t out, std::int64_t in, std::uint64_t threads);

class Partition {
 public:
  Partition(const Blocking& blocking, std::span<const Batch> batches, std::int64_t strips,
            std::uint64_t nodes, Share share);

  // Calls visit(batch, rows, strips) for each rectangle of the share. Rows count from the batch's
  // first, and begin with a tile.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for_each(&visit, [](const void* visitor, const Batch& batch, Range rows, Range strips) {
      (*static_cast<const Visit*>(visitor))(batch, rows, strips);
    });
  }

 private:
  using Call = void (*)(const void* visitor, const Batch& batch, Range rows, Range strips);

  void for_each(const void* visitor, Call call) const;
  std::int64_t bands_in(const Batch& batch) const;
  std::int64_t strip_cost(const Batch& batch) const;

  const Blocking& blocking_;
  std::span<const Batch> batches_;
  std::int64_t strips_;
  std::uint64_t nodes_;
  std::int64_t band_tiles_;  // at most
  Range costs_;              // the share's stretch of the sequence
};

}  // namespace qj
