// Where kernels find one tile of K or V: in the cache if they can read it there, or else in a copy.
#pragma once

#include "runtime/ops/attention/call.hpp"

namespace qj {

class CacheTile {
 public:
  // Of the `tile`, only the positions `seen` matter.
  CacheTile(const AttentionCall& call, std::int64_t sequence, Range tile, Range seen);

  // For a copy of a tile, in whole units.
  static std::int64_t staged_row_bytes(const CacheView& cache);

  // Positions from the tile's start.
  Range seen() const { return {seen_.first - tile_.first, seen_.last - tile_.first}; }
  Range strips() const;

  // Both start at the first position of what they cover: strips(), and seen().
  StoredRows in_strips(const CacheView& cache, std::int64_t head, bool in_whole_units,
                       std::uint8_t* staging) const;
  StoredRows values(std::int64_t head, std::uint8_t* staging) const;

  std::int64_t first_row() const { return first_row_; }
  // The row of the cache at which the next tile probably starts.
  std::int64_t next_row() const { return first_row_ + tile_.size(); }

 private:
  StoredRows gather(const CacheView& cache, std::int64_t head, Range positions,
                    std::uint8_t* staging) const;

  const AttentionCall& call_;
  std::int64_t sequence_;
  Range tile_;
  Range seen_;
  std::int64_t first_row_;  // of the cache, at the tile's start, if the rows are in order
  bool in_order_ = true;
};

}  // namespace qj
