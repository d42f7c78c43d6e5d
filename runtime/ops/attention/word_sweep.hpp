// The loops around the steps of word_plan.hpp, for one block:
//
//   for each tile of positions       skipped if no row sees it
//     for each head of the cache     its K and V are rounded once
//       for each grain of rows       over the steps that those see
//         scores, softmax, mix
#pragma once

#include "dispatch/kernels/attention_kernels.hpp"
#include "runtime/ops/attention/cache_tile.hpp"
#include "runtime/ops/attention/partial.hpp"
#include "runtime/ops/attention/visibility.hpp"
#include "runtime/system/scratch.hpp"

namespace qj {

class WordSweep {
 public:
  WordSweep(const AttentionCall& call, const AttentionKernels& kernels, const AttentionBlock& block,
            ScratchPool& scratch);

  // Valid until the next call. It is fastest to ask for the rows in order.
  Partial partial(std::int64_t cache_head, std::int64_t row);

 private:
  // Offsets into the scratch memory. `by_row` holds what is transposed from or to a bundle.
  struct Room {
    std::uint64_t states, means, queries, keys, values, scales, dots, weights, biases, by_row,
        sights, staging, key_lines, value_lines, end;
  };
  // What the products prefetch.
  struct Ahead {
    PrefetchList keys, values;
  };

  Room plan_room() const;
  template <class T>
  T* at(std::uint64_t offset) const {
    return reinterpret_cast<T*>(lease_.data() + offset);
  }
  std::int64_t bundles_in(Range rows) const {
    return ceil_div<std::int64_t>(rows.size(), layout_.lanes);
  }
  std::int64_t all_bundles() const { return bundles_in(block_.rows) * block_.cache_heads.size(); }
  std::int64_t bundle_of(std::int64_t head, std::int64_t row) const {
    return (head - block_.cache_heads.first) * bundles_in(block_.rows) +
           (row - block_.rows.first) / layout_.lanes;
  }
  std::int32_t* queries_of(std::int64_t bundle) const {
    return at<std::int32_t>(room_.queries) + bundle * pairs_ * layout_.lanes;
  }
  float* means_of(std::int64_t bundle) const {
    return at<float>(room_.means) + bundle * columns_ * layout_.lanes;
  }
  // For positions from the tile's start, in whole steps.
  WordSteps steps_of(Range positions) const;

  void start_bundle(std::int64_t head, Range rows) const;
  void take_tile(Range positions) const;
  Ahead ahead_of(const CacheTile& tile, std::int64_t head) const;
  void take_grain(std::int64_t head, Range rows, Range tile, Visibility::Sight sight,
                  const Ahead& ahead) const;

  const AttentionCall& call_;
  const AttentionKernels& kernels_;
  const WordKernels& words_;
  const AttentionBlock& block_;
  WordLayout layout_;
  std::int64_t pairs_;
  std::int64_t columns_;
  Visibility visibility_;
  Room room_;
  ScratchPool::Lease lease_;
  std::int64_t bundle_by_row_ = -1;
};

}  // namespace qj
