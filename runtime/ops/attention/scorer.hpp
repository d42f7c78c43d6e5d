// q . K^T for a tile of positions, mostly by the kernels of an ordinary product.
#pragma once

#include "dispatch/kernels/attention_kernels.hpp"
#include "runtime/ops/attention/cache_tile.hpp"
#include "runtime/ops/attention/lookahead.hpp"

namespace qj {

class Scorer {
 public:
  Scorer(const AttentionCall& call, const AttentionKernels& kernels);

  // Rows are packed, and their scores lie, in groups of this many.
  std::int64_t group_rows() const {
    return along_rows_ != nullptr ? call_.rows() : kernel_.variant.rows;
  }
  bool is_batched() const { return along_rows_ == nullptr && kernel_.variant.batched(); }
  std::int64_t packed_row_bytes() const {
    return along_rows_ != nullptr ? 4 * padded_query_floats(call_.keys.width)
                                  : units_ * kernel_.activation_unit_bytes;
  }
  // `rows` starts with a group.
  void pack(std::int64_t sequence, std::int64_t cache_head, Range rows, std::uint8_t* packed) const;

  std::uint64_t scratch_bytes() const;
  void start(std::uint8_t* scratch);
  // Adds to `scores`, which are zero, and hold for each group, for each strip of the tile, 16
  // floats for each row.
  void add_scores(const CacheTile& tile, const Lookahead& lookahead, std::int64_t cache_head,
                  const std::uint8_t* packed, std::int64_t rows, float* scores) const;

 private:
  std::int64_t expanded_strip_bytes() const { return block_units_ * kernel_.expanded_unit_bytes; }
  std::int64_t expanded_bytes() const {
    return kernel_.variant.tile_strips * expanded_strip_bytes();
  }
  std::int64_t listed_lines() const { return block_units_ * kernel_.unit_prefetches; }
  void add_batched(Patch patch, Range strips, const std::uint8_t* packed, std::int64_t rows,
                   float* scores) const;

  const AttentionCall& call_;
  const KernelSet& kernels_;
  const Kernel& kernel_;
  const AttentionKernel* along_rows_;
  int tile_;
  Geometry in_place_;
  Geometry staged_;
  std::int64_t units_;
  std::int64_t block_units_ = 0;
  std::uint8_t* expanded_ = nullptr;
  std::int64_t* no_lines_ = nullptr;
  std::uint8_t* staging_ = nullptr;
};

}  // namespace qj
