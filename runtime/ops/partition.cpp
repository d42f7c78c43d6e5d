#include "runtime/ops/partition.hpp"

#include <algorithm>
#include <cmath>

#include "formats/arithmetic.hpp"
#include "formats/layout/panel_layout.hpp"

namespace qj {
namespace {

// Fetching a prepared row from another core costs about as much as multiplying it by so many
// strips.
constexpr double kFetchingStrips = 0.4;
// More shares than threads let the fast ones take over from the slow, but each must be worth so
// many times a thread's while.
constexpr double kMostSharesPerThread = 4;
constexpr double kLeastExtraShare = 16;

}  // namespace

std::uint64_t count_shares(const Blocking& blocking, std::int64_t rows, std::int64_t matrices,
                           std::int64_t out, std::int64_t in, std::uint64_t threads) {
  const auto real = [](auto number) { return static_cast<double>(number); };
  const double work = real(rows) * real(out) * real(in);
  const double worthwhile = work / real(blocking.share_work);
  if (threads == 1 || worthwhile < real(threads))
    return static_cast<std::uint64_t>(std::clamp(worthwhile, 1.0, real(threads)));
  // A share that is smaller than a cache block reuses less.
  const double block = real(std::min(ceil_div(rows, matrices), blocking.block_rows)) *
                       real(blocking.block_strips * kPanelRows) * real(in);
  const double least = std::max(kLeastExtraShare * real(blocking.share_work), block);
  return threads *
         static_cast<int>(std::clamp(work / real(threads) / least, 1.0, kMostSharesPerThread));
}

Partition::Partition(const Blocking& blocking, std::span<const Batch> batches, std::int64_t strips,
                     std::uint64_t nodes, Share share)
    : blocking_(blocking), batches_(batches), strips_(strips), nodes_(nodes) {
  // A share of h x w decodes w strips and fetches h rows. This height makes the sum least.
  const std::int64_t rows = batches.empty() ? 0 : batches.back().rows.last;
  const double area =
      static_cast<double>(rows) * static_cast<double>(strips) / static_cast<double>(share.count);
  const auto height = static_cast<std::int64_t>(
      std::sqrt(area * static_cast<double>(blocking.decoding_rows) / kFetchingStrips));
  const bool alone = share.count == 1;
  band_tiles_ = ceil_div(std::clamp<std::int64_t>(alone ? rows : height, 1, blocking.block_rows),
                         blocking.tile_rows);
  if (alone) nodes_ = 1;

  std::int64_t cost = 0;
  for (const Batch& batch : batches) cost += strip_cost(batch);
  costs_ = share.of(cost * strips);
}

std::int64_t Partition::bands_in(const Batch& batch) const {
  if (batch.rows.size() <= blocking_.direct_rows) return 1;
  return ceil_div(batch.rows.size(), band_tiles_ * blocking_.tile_rows);
}

std::int64_t Partition::strip_cost(const Batch& batch) const {
  return batch.rows.size() + bands_in(batch) * kDecodingRows;
}

void Partition::for_each(const void* visitor, Call call) const {
  std::int64_t spent = 0;
  for (std::uint64_t node = 0; node < nodes_; ++node) {
    const Range strips = Share{node, nodes_}.of(strips_);
    for (const Batch& batch : batches_) {
      if (spent >= costs_.last) return;
      if (const std::int64_t end = spent + strip_cost(batch) * strips.size(); end <= costs_.first) {
        spent = end;
        continue;
      }
      const std::int64_t rows = batch.rows.size();
      const bool direct = rows <= blocking_.direct_rows;
      const std::int64_t tile_rows = direct ? rows : blocking_.tile_rows;
      const auto bands = static_cast<std::uint64_t>(bands_in(batch));
      for (std::uint64_t index = 0; index < bands; ++index) {
        const Range tiles = Share{index, bands}.of(direct ? 1 : ceil_div(rows, tile_rows));
        const Band band = {{tiles.first * tile_rows, std::min(tiles.last * tile_rows, rows)},
                           strips,
                           tile_rows,
                           direct ? 1 : blocking_.tile_strips};
        band.cut({costs_.first - spent, costs_.last - spent},
                 [&](Range part, Range columns) { call(visitor, batch, part, columns); });
        spent += band.cost();
      }
    }
  }
}

}  // namespace qj
