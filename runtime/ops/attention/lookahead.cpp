#include "runtime/ops/attention/lookahead.hpp"

#include "formats/arithmetic.hpp"

namespace qj {

std::int64_t Lookahead::lines(const CacheView& cache, std::int64_t tile) {
  return tile * ceil_div<std::int64_t>(cache.row_bytes, kLineBytes);
}

// Rows need not start at a line, so the entries reach to each end.
void Lookahead::list_rows(const CacheView& cache, std::int64_t tile, std::int64_t in_row,
                          std::int64_t* offsets) {
  const std::int64_t step = (cache.row_bytes - 1) / std::max<std::int64_t>(in_row - 1, 1);
  for (std::int64_t row = 0; row < tile; ++row) {
    for (std::int64_t line = 0; line < in_row; ++line)
      *offsets++ = row * cache.position_stride + line * step;
  }
}

Lookahead::Lookahead(const CacheView& cache, const AttentionBlock& block, std::int64_t tile,
                     std::int64_t* offsets)
    : cache_(cache), block_(block), offsets_(offsets) {
  const std::int64_t heads = block.cache_heads.size();
  const std::int64_t in_row = lines(cache, 1);
  if (heads * cache.head_stride != cache.position_stride) {
    list_rows(cache, tile, in_row, offsets);
    return;
  }
  stream_part_ = tile * cache.head_stride / kPrefetchStreams;
  const std::int64_t step = std::min<std::int64_t>(ceil_div(cache.head_stride, in_row), kLineBytes);
  for (std::int64_t line = 0; line < tile * in_row / kPrefetchStreams; ++line) {
    for (int stream = 0; stream < kPrefetchStreams; ++stream)
      *offsets++ = stream * heads * stream_part_ + line * step;
  }
}

std::uintptr_t Lookahead::address(std::int64_t row, std::int64_t head) const {
  return reinterpret_cast<std::uintptr_t>(cache_.rows_of(block_.sequence, head).first) +
         row * cache_.position_stride;
}

PrefetchList Lookahead::at(std::int64_t row, std::int64_t head) const {
  if (stream_part_ == 0) return {address(row, head), offsets_};
  const std::int64_t first = block_.cache_heads.first;
  return {address(row, first) + (head - first) * stream_part_, offsets_};
}

std::uintptr_t Lookahead::for_product(std::int64_t row, std::int64_t head, int stream_rows) const {
  if (cache_.head_stride >= cache_.position_stride) return address(row, head);
  return address(row, 0) + head * cache_.head_stride * stream_rows;
}

}  // namespace qj
