// The loops around the kernels, for one block:
//
//   for each tile of positions       skipped if no row sees it
//     for each head of the cache     so that memory is read in the order in which it lies
//       scores, softmax, mix
#pragma once

#include "dispatch/kernels/attention_kernels.hpp"
#include "runtime/ops/attention/partial.hpp"
#include "runtime/ops/attention/scorer.hpp"
#include "runtime/ops/attention/visibility.hpp"
#include "runtime/system/scratch.hpp"

namespace qj {

class Sweep {
 public:
  // `packed` holds the queries of all heads of the sequence; if it is null, the sweep packs its
  // own.
  Sweep(const AttentionCall& call, const AttentionKernels& kernels, const AttentionBlock& block,
        const std::uint8_t* packed, ScratchPool& scratch);

  // Valid while the sweep lives.
  Partial partial(std::int64_t cache_head, std::int64_t row) const;

 private:
  // Offsets into the scratch memory.
  struct Room {
    std::uint64_t states, sums, divisors, queries, scores, weights, biases, scorer, expanded,
        staging, key_lines, value_lines, no_lines, end;
  };

  Room plan_room() const;
  template <class T>
  T* at(std::uint64_t offset) const {
    return reinterpret_cast<T*>(lease_.data() + offset);
  }
  std::int64_t rows() const { return block_.rows.size(); }
  std::int64_t all_rows() const { return rows() * block_.cache_heads.size(); }
  std::int64_t first_row_of(std::int64_t head) const {
    return (head - block_.cache_heads.first) * rows();
  }
  std::uint8_t* queries_of(std::int64_t head) const {
    return at<std::uint8_t>(room_.queries) + first_row_of(head) * scorer_.packed_row_bytes();
  }
  MixRows mix_rows(std::int64_t head, std::int64_t row, std::int64_t position) const;

  void run(bool skips_zero_weights);
  bool has_finite_sums(Range rows) const;
  void take_softmax(std::int64_t head, Range tile, bool is_plain) const;
  void mix_in_place(const CacheTile& tile, std::int64_t head, StoredRows values) const;
  void mix_expanded(const CacheTile& tile, std::int64_t head, StoredRows values) const;
  void mix_row_by_row(const CacheTile& tile, std::int64_t head, StoredRows values) const;

  const AttentionCall& call_;
  const AttentionKernels& kernels_;
  const AttentionBlock& block_;
  Visibility visibility_;
  Scorer scorer_;
  Room room_;
  ScratchPool::Lease lease_;
  Lookahead keys_ahead_;
  Lookahead values_ahead_;
};

}  // namespace qj
