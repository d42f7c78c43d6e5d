#include "runtime/ops/graph/recurrent_steps.hpp"

#include <algorithm>

#include "formats/arithmetic.hpp"
#include "runtime/ops/graph/row_steps.hpp"

namespace qj {
namespace {

// The rows of a state do not depend on each other, so a share takes blocks of them through all
// sequences and tokens. The blocks are the same for any number of shares, and so are the bits.
class RecurrentStep final : public Step {
  using enum RecurrentCall::Array;

 public:
  RecurrentStep(const RowKernels& kernels, const RecurrentCall& call)
      : kernels_(kernels), call_(call), shape_(call.arrays[kY].counts) {
    name = std::array{"delta rule", "scan", "convolution"}[call.kind];
    work = call.arrays[kY].size() * call.width * 2;
    for (const View& view : call.arrays)
      operands.push_back({view.start, view.extent(), operands.size() <= kAfter});
    // Mamba-1 has a head for each channel. Those that share their keys then make blocks together.
    const auto in_one_row = [&](int array) {
      return call.arrays[array].strides[1] == sizeof(float);
    };
    rows_are_heads_ = call.kind == RecurrentCall::scan && shape_[0] == 1 &&
                      call.arrays[kWeights].counts[0] > 1 && in_one_row(kY) && in_one_row(kX) &&
                      in_one_row(kGates);
    run_rows_ = rows_are_heads_ ? shape_[1] / call.arrays[kKeys].counts[1] : shape_[0];
    block_rows_ =
        call.kind == RecurrentCall::convolution ? Convolution::kMostRows : Recurrence::kMostRows;
    blocks_ = shape_[0] * shape_[1] / run_rows_ * ceil_div(run_rows_, block_rows_);
  }

  std::uint64_t shares(std::uint64_t threads) const override {
    return shares_for(work, blocks_, threads);
  }

  void run_share(const Addresses& addresses, ScratchPool& scratch, Share share) const override {
    const std::int64_t sequences = shape_[3];
    const std::int64_t block_floats = block_rows_ * call_.width;
    const bool stages = overwrites_others(addresses);
    const ScratchPool::Lease lease(scratch, stages ? 4 * sequences * block_floats : 0);
    auto* staged = reinterpret_cast<float*>(lease.data());
    const Range own = share.of(blocks_);
    for (std::int64_t block = own.first; block < own.last; ++block) {
      const auto [run, within] = std::div(block, ceil_div(run_rows_, block_rows_));
      const std::int64_t first = run * run_rows_ + within * block_rows_;
      const Range rows = {first, std::min(first + block_rows_, (run + 1) * run_rows_)};
      const auto before = [&](std::int64_t sequence) {
        return start_of(addresses, sequence) + first * call_.width;
      };
      for (std::int64_t sequence = 0; stages && sequence < sequences; ++sequence)
        std::copy_n(before(sequence), rows.size() * call_.width, staged + sequence * block_floats);
      for (std::int64_t sequence = 0; sequence < sequences; ++sequence)
        run_sequence(addresses, rows, sequence,
                     stages ? staged + sequence * block_floats : before(sequence));
    }
  }

 private:
  const float* start_of(const Addresses& addresses, std::int64_t sequence) const {
    const View& before = call_.arrays[kBefore];
    const View& rows = call_.arrays[kRows];
    const std::int64_t row = rows.size() != 0
                                 ? *addresses.at<std::int32_t>(kRows, sequence * rows.strides[0])
                                 : sequence;
    if (row < 0 || row >= before.counts[1]) {
      fail(Fault::argument, "sequence {} starts from state {}; choose from 0 to {}", sequence, row,
           before.counts[1] - 1);
    }
    return addresses.at<float>(kBefore, before.offset(row, 0, 0));
  }

  float* state_after(const Addresses& addresses, std::int64_t sequence, std::int64_t back) const {
    return addresses.at<float>(kAfter, call_.arrays[kAfter].offset(sequence, back, 0));
  }

  // Whether any sequence starts from a state that an earlier one writes.
  bool overwrites_others(const Addresses& addresses) const {
    for (std::int64_t sequence = 0; sequence < shape_[3]; ++sequence) {
      const float* start = start_of(addresses, sequence);
      for (std::int64_t earlier = 0; earlier < sequence; ++earlier) {
        for (std::int64_t back = 0; back < call_.arrays[kAfter].counts[2]; ++back) {
          if (state_after(addresses, earlier, back) == start) return true;
        }
      }
    }
    return false;
  }

  // The last tokens go one by one, each to a state of its own.
  void run_sequence(const Addresses& addresses, Range rows, std::int64_t sequence,
                    const float* before) const {
    std::int64_t token = 0;
    for (std::int64_t back = std::min(call_.arrays[kAfter].counts[2], shape_[2]) - 1; back >= 0;
         --back) {
      float* after = state_after(addresses, sequence, back) + rows.first * call_.width;
      run_tokens(addresses, rows, sequence, {token, shape_[2] - back}, before, after);
      token = shape_[2] - back;
      before = after;
    }
  }

  void run_tokens(const Addresses& addresses, Range rows, std::int64_t sequence, Range tokens,
                  const float* before, float* after) const {
    const std::int64_t head = rows.first / shape_[0];
    const auto by_token = [&](int array, std::int64_t column = 0) {
      const View& view = call_.arrays[array];
      const std::int64_t heads = std::max<std::int64_t>(view.counts[1], 1);
      const std::int64_t own = call_.heads_alternate ? head % heads : head / (shape_[1] / heads);
      return TokenRows<const float>{
          addresses.at<float>(array, view.offset(own, tokens.first, sequence) + 4 * column),
          view.strides[2] / 4};
    };
    const std::int64_t channel = rows.first % shape_[0];
    const TokenRows<const float> y = by_token(kY, channel);
    const BlockOfState block = {before,
                                after,
                                static_cast<int>(rows.size()),
                                static_cast<int>(call_.width),
                                tokens.size(),
                                by_token(kX, channel),
                                {const_cast<float*>(y.first), y.step}};
    if (call_.kind == RecurrentCall::convolution) {
      return kernels_.convolve(
          {block, addresses.at<float>(kWeights, 4 * channel * (call_.width + 1)),
           call_.arrays[kBias].size() != 0 ? addresses.at<float>(kBias, 4 * channel) : nullptr,
           call_.has_silu});
    }
    const bool scans = call_.kind == RecurrentCall::scan;
    (scans ? kernels_.scan : kernels_.delta_rule)(
        {block, by_token(kKeys), by_token(kQueries), by_token(kGates), by_token(kStrengths),
         by_token(kWeights).first, call_.arrays[scans ? kWeights : kGates].counts[0] > 1,
         rows_are_heads_, call_.scale});
  }

  const RowKernels& kernels_;
  RecurrentCall call_;
  Counts shape_;  // channels, heads, tokens, sequences
  bool rows_are_heads_;
  std::int64_t run_rows_;  // that share their keys
  std::int64_t block_rows_;
  std::int64_t blocks_;
};

}  // namespace

void add_recurrence(Graph& graph, RecurrentCall call) {
  using enum RecurrentCall::Array;
  const View y = call.arrays[kY];
  const View& after = call.arrays[kAfter];
  const View& before = call.arrays[kBefore];
  if (y.size() == 0) return;
  const std::int64_t state_bytes = after.extent(1);
  const bool is_whole_rows =
      (std::max(after.start, before.start) - std::min(after.start, before.start)) % state_bytes ==
          0 &&
      before.strides[1] % state_bytes == 0 && after.strides[1] % state_bytes == 0 &&
      after.strides[2] % state_bytes == 0;
  if (!after.is_dense(1) || !before.is_dense(1) || (after.overlaps(before) && !is_whole_rows))
    fail(Fault::argument, "states must be dense rows, and may overlap only as whole ones");
  bool needs_detour = !y.is_dense(1);
  for (int array = kRows; array < kArrays; ++array) {
    View& view = call.arrays[array];
    if (view.size() != 0) view = dense_along(graph, array == kWeights ? 2 : 1, view);
    if (view.overlaps(after))
      fail(Fault::argument, "an operand overlaps the states; give it a buffer of its own");
    needs_detour |= view.overlaps(y);
  }
  if (y.overlaps(after))
    fail(Fault::argument, "y overlaps the states; give it a buffer of its own");
  needs_detour |= y.overlaps(before);
  if (needs_detour) call.arrays[kY] = graph.temporary(y.type, y.counts);
  graph.add(std::make_unique<RecurrentStep>(graph.kernels, call));
  if (needs_detour) add_copy(graph, y, call.arrays[kY]);
}

}  // namespace qj
