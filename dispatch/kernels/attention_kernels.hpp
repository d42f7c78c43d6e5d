// The kernels with which one call attends, and the sizes that follow from them.
#pragma once

#include "dispatch/kernels/kernel_set.hpp"

namespace qj {

struct AttentionShape {
  const FormatPtr& keys;
  const FormatPtr& values;
  int key_width;
  int value_width;
  std::int64_t position_bytes;  // of K and V, in all heads
  std::int64_t rows;            // of queries, for each head of the cache
  Activations mode;
  bool capped;
};

// The steps beside the product are of one ISA: the best in which none of them is refused.
class AttentionKernels {
 public:
  AttentionKernels(KernelTable& table, const AttentionShape& shape);

  bool interprets() const { return isa == Isa::scalar; }
  // The selection that says most about what serves.
  const Selection& selection() const { return *selection_; }
  const Tuning& tuning() const { return *tuning_; }
  // Rows may be cut at multiples of this, without a change in any kernel that a row meets.
  std::int64_t grain() const { return grain_; }
  const AttentionKernel& mix_for(std::int64_t rows) const {
    return rows == mix->variant.rows ? *mix : *last_mix;
  }

  const KernelSet scores;
  Isa isa = Isa::scalar;
  int tile = 0;                            // positions
  int sum_floats = 0;                      // between rows of sums
  const AttentionKernel* score = nullptr;  // null if `scores` serves
  const AttentionKernel* softmax = nullptr;
  const AttentionKernel* biased_softmax = nullptr;
  const AttentionKernel* expand = nullptr;  // null if `mix` decodes V itself
  const AttentionKernel* mix = nullptr;
  const AttentionKernel* last_mix = nullptr;  // for the rows that are left over
  const AttentionKernel* lone_mix = nullptr;  // decodes V for one row

 private:
  // Returns the first that was refused, or null.
  const Selection* select_all(KernelTable& table, Tier tier, const AttentionShape& shape);

  const Selection* selection_;
  const Tuning* tuning_ = nullptr;
  std::int64_t grain_ = 1;
};

}  // namespace qj
