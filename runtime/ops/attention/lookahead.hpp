// What to prefetch of K or V while a tile is at work: each head takes its part of the next tile.
//
// Where the heads at work lie side by side, a tile is one run of bytes. It is then fetched in a few
// long streams, as memory delivers fastest, and not in the order in which the heads will read it.
#pragma once

#include "dispatch/kernels/kernel.hpp"
#include "runtime/ops/attention/call.hpp"

namespace qj {

class Lookahead {
 public:
  // In one head's part.
  static std::int64_t lines(const CacheView& cache, std::int64_t tile);
  // Writes `in_row` offsets for each row of one head's tile.
  static void list_rows(const CacheView& cache, std::int64_t tile, std::int64_t in_row,
                        std::int64_t* offsets);

  // It fills `offsets`, which holds that many.
  Lookahead(const CacheView& cache, const AttentionBlock& block, std::int64_t tile,
            std::int64_t* offsets);

  // For the tile that starts at this row of the cache.
  PrefetchList at(std::int64_t row, std::int64_t head) const;
  // The same for a direct product, which has streams of its own in each strip; see Patch::ahead.
  std::uintptr_t for_product(std::int64_t row, std::int64_t head, int stream_rows) const;

 private:
  std::uintptr_t address(std::int64_t row, std::int64_t head) const;

  const CacheView& cache_;
  const AttentionBlock& block_;
  const std::int64_t* offsets_;
  std::int64_t stream_part_ = 0;  // a head's bytes in each stream; 0 if the heads lie apart
};

}  // namespace qj
