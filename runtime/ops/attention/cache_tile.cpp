#include "runtime/ops/attention/cache_tile.hpp"

#include <cstring>

#include "formats/arithmetic.hpp"

namespace qj {

CacheTile::CacheTile(const AttentionCall& call, std::int64_t sequence, Range tile, Range seen)
    : call_(call),
      sequence_(sequence),
      tile_(tile),
      seen_(seen),
      first_row_(call.cache_row(sequence, seen.first) - (seen.first - tile.first)) {
  for (std::int64_t p = seen.first; call.listed_rows != nullptr && p < seen.last; ++p)
    in_order_ &= call.cache_row(sequence, p) == first_row_ + (p - tile.first);
}

std::int64_t CacheTile::staged_row_bytes(const CacheView& cache) {
  const Format& format = **cache.format;
  return format.header_bytes + ceil_div(cache.width, format.unit_weights) * format.unit_bytes;
}

Range CacheTile::strips() const {
  return {seen().first / kPanelRows, ceil_div<std::int64_t>(seen().last, kPanelRows)};
}

StoredRows CacheTile::in_strips(const CacheView& cache, std::int64_t head, bool in_whole_units,
                                std::uint8_t* staging) const {
  const Range read = {strips().first * kPanelRows, strips().last * kPanelRows};
  if (in_order_ && first_row_ + read.first >= 0 && first_row_ + read.last <= cache.positions &&
      (!in_whole_units || cache.width % (*cache.format)->unit_weights == 0)) {
    return cache.rows_of(sequence_, head).from(first_row_ + read.first);
  }
  return gather(cache, head, {tile_.first + read.first, tile_.first + read.last}, staging);
}

StoredRows CacheTile::values(std::int64_t head, std::uint8_t* staging) const {
  return in_order_ ? call_.values.rows_of(sequence_, head).from(first_row_ + seen().first)
                   : gather(call_.values, head, seen_, staging);
}

StoredRows CacheTile::gather(const CacheView& cache, std::int64_t head, Range positions,
                             std::uint8_t* staging) const {
  const StoredRows stored = cache.rows_of(sequence_, head);
  const std::int64_t step = staged_row_bytes(cache);
  std::uint8_t* to = staging;
  for (std::int64_t p = positions.first; p < positions.last; ++p, to += step) {
    const std::int64_t row =
        p >= seen_.first && p < seen_.last ? call_.cache_row(sequence_, p) : -1;
    const std::int64_t copied = row >= 0 ? cache.row_bytes : 0;
    if (copied != 0) std::memcpy(to, stored.from(row).first, copied);
    if (copied != step) std::memset(to + copied, 0, step - copied);
  }
  return {staging, step};
}

}  // namespace qj
