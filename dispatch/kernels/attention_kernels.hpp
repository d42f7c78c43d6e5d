// The kernels with which one call attends, and the sizes that follow from them.
#pragma once

#include <array>
#include <optional>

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
  bool allows_words = false;
};

// The steps of word_plan.hpp.
struct WordKernels {
  static constexpr int kMostBundles = 2;

  WordLayout layout{};
  const AttentionKernel* round_queries = nullptr;
  const AttentionKernel* round_keys = nullptr;
  const AttentionKernel* round_values = nullptr;
  // By the number of bundles less one; null for a number that the call does not have.
  std::array<const AttentionKernel*, kMostBundles> score{};
  std::array<const AttentionKernel*, kMostBundles> mix{};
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

  // One of these two serves. Of the steps below, words have only a softmax, of their own kind.
  std::optional<KernelSet> scores;
  std::optional<WordKernels> words;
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
  class Selector;

  // Returns the first that was refused, or null.
  const Selection* select_all(KernelTable& table, Tier tier, const AttentionShape& shape);
  void select_floats(Selector& select, const AttentionShape& shape);
  void select_words(Selector& select, const AttentionShape& shape);

  const Selection* selection_ = nullptr;
  const Tuning* tuning_ = nullptr;
  std::int64_t grain_ = 1;
};

}  // namespace qj
