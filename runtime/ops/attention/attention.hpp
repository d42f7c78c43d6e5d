// softmax(scale * q . K^T + mask) . V. Like any operation, it is three choices:
//
//   layout      q packed as x is for a product with K
//   partition   sequences, bands of positions, heads of the cache, and rows, in that order
//   epilogue    a row's bands are merged by whichever share finishes the last of them
//
// Few rows would leave most threads idle, so their positions are cut into *bands*. How many depends
// on the shape alone, and so no number of threads or shares changes a bit.
#pragma once

#include "dispatch/kernels/attention_kernels.hpp"
#include "runtime/ops/attention/partial.hpp"
#include "runtime/ops/operation.hpp"

namespace qj {

class Attention final : public Operation {
 public:
  Attention(KernelTable& table, const AttentionCall& call);

  // Only its arrays and the addresses of its formats may be changed.
  AttentionCall& call() { return call_; }
  const AttentionKernels& kernels() const { return kernels_; }
  // The most prepared_bytes() of a call like this with no more rows, at any number of positions.
  std::uint64_t most_prepared_bytes() const;

  std::uint64_t prepared_bytes() const override { return end_; }
  std::uint64_t signature() const override;
  std::uint64_t prepare_shares(std::uint64_t threads) const override;
  std::uint64_t compute_shares(std::uint64_t threads) const override;
  void prepare(std::uint8_t* prepared, Share share) const override;
  void compute(const std::uint8_t* prepared, ScratchPool& scratch, Share share) const override;

 private:
  // The least that a share takes: one grain of rows, of one head, against one band.
  struct Task {
    std::int64_t sequence;
    std::int64_t band;
    std::int64_t head;
    Range rows;
  };

  // Where a row lies among those of all sequences and heads.
  std::int64_t index_of(std::int64_t sequence, std::int64_t head, std::int64_t row) const {
    return (sequence * call_.cache_heads + head) * call_.rows() + row;
  }
  std::int64_t all_rows() const { return index_of(call_.sequences, 0, 0); }
  // Whether bands take them packed from the workspace.
  bool shares_queries() const { return !kernels_.interprets() && !kernels_.words; }
  std::int64_t grains() const;
  std::int64_t span() const;
  std::int64_t block_rows() const;
  Range band_of(std::int64_t sequence, std::int64_t band) const;
  Task task_at(std::int64_t index, std::int64_t bands) const;
  AttentionBlock first_block_of(Range tasks) const;
  void attend(const AttentionBlock& block, std::uint8_t* workspace, ScratchPool& scratch) const;
  float* partial_at(std::uint8_t* workspace, std::int64_t index, std::int64_t band) const;
  void merge_if_last(const AttentionBlock& block, std::uint8_t* workspace) const;

  AttentionCall call_;
  AttentionKernels kernels_;
  std::int64_t bands_ = 1;
  // With several bands, the workspace holds packed queries, partial results, and a count of the
  // finished bands for each row that starts a grain.
  std::int64_t packed_row_bytes_ = 0;
  std::uint64_t partials_at_ = 0;
  std::uint64_t counts_at_ = 0;
  std::uint64_t end_ = 0;
};

}  // namespace qj
