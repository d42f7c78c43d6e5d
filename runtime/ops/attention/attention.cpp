#include "runtime/ops/attention/attention.hpp"

#include <algorithm>
#include <atomic>

#include "formats/arithmetic.hpp"
#include "runtime/ops/attention/interpreted_row.hpp"
#include "runtime/ops/attention/sweep.hpp"

namespace qj {
namespace {

constexpr std::int64_t kMostBands = 32;
constexpr std::int64_t kShortestBand = 256;
// Of all bands, which bounds the workspace.
constexpr std::int64_t kMostPartials = 2048;
// A block's queries, sums, scores and weights stay in L2.
constexpr std::int64_t kBlockBytes = 384 << 10;
constexpr std::int64_t kFewestBlockRows = 72;
// Multiplications that are worth a thread's while.
constexpr double kShareWork = 1 << 16;
constexpr std::uint64_t kMostTurnsPerThread = 8;
// A partial result is its largest score, its weight, its divisor, and then its sums.
constexpr std::int64_t kPartialHeader = 3;

}  // namespace

Attention::Attention(AttentionTable& table, const AttentionCall& call)
    : call_(call),
      kernels_(table, {*call.keys.format, *call.values.format, call.keys.width, call.values.width,
                       call.cache_heads * (call.keys.row_bytes + call.values.row_bytes),
                       std::max<std::int64_t>(call.rows(), 1), call.mode, call.softcap != 0}),
      bands_(all_rows() == 0 ? 1
                             : std::clamp<std::int64_t>(
                                   std::min(span() / kShortestBand, kMostPartials / all_rows()), 1,
                                   kMostBands)) {
  if (bands_ == 1) return;
  if (!kernels_.interprets()) packed_row_bytes_ = Scorer(call, kernels_).packed_row_bytes();
  partials_at_ = round_up<std::uint64_t>(all_rows() * packed_row_bytes_, kLineBytes);
  counts_at_ = partials_at_ + 4 * all_rows() * bands_ * (kPartialHeader + call.values.width);
  end_ = counts_at_ + 4 * all_rows();
}

std::int64_t Attention::grains() const { return ceil_div(call_.rows(), kernels_.grain()); }

// The most positions that a sequence's tokens can see between them.
std::int64_t Attention::span() const {
  return call_.window != 0 ? std::min(call_.positions, call_.window + call_.tokens)
                           : call_.positions;
}

std::int64_t Attention::block_rows() const {
  const std::int64_t row_bytes = 4 * (call_.keys.width + call_.values.width + 2 * kernels_.tile);
  return round_up(std::max(kBlockBytes / row_bytes, kFewestBlockRows), kernels_.grain());
}

std::uint64_t Attention::signature() const {
  return signature_of((*call_.keys.format)->content_hash, call_.keys.width, call_.values.width,
                      call_.mode, call_.sequences, call_.tokens, call_.heads, call_.cache_heads,
                      bands_, packed_row_bytes_, kernels_.grain());
}

std::uint64_t Attention::prepare_shares(std::uint64_t threads) const {
  constexpr std::int64_t kRowsWorthAThread = 64;
  return bands_ == 1 ? 1 : std::clamp<std::uint64_t>(all_rows() / kRowsWorthAThread, 1, threads);
}

std::uint64_t Attention::compute_shares(std::uint64_t threads) const {
  const double work = static_cast<double>(all_rows()) * static_cast<double>(span()) *
                      (call_.keys.width + call_.values.width);
  const std::int64_t planes = call_.sequences * bands_;
  const auto tasks = static_cast<double>(planes * call_.cache_heads * grains());
  const auto most = static_cast<std::uint64_t>(std::max(std::min(work / kShareWork, tasks), 1.0));
  if (most <= threads || threads == 1) return std::min(most, threads);
  // A share should have all heads of its bands, or else whole blocks of rows.
  const std::int64_t wholes = planes * ceil_div(call_.cache_heads * call_.rows(), block_rows());
  return threads * std::clamp<std::uint64_t>(std::min<std::uint64_t>(wholes / 2, most) / threads, 1,
                                             kMostTurnsPerThread);
}

void Attention::prepare(std::uint8_t* prepared, Share share) const {
  if (bands_ == 1) return;
  if (share.index == 0) std::fill(prepared + counts_at_, prepared + end_, 0);
  if (kernels_.interprets()) return;
  const Scorer scorer(call_, kernels_);
  const Range own = share.of(call_.sequences * call_.cache_heads * grains());
  for (std::int64_t task = own.first; task < own.last; ++task) {
    const auto [of_all_heads, grain] = std::div(task, grains());
    const auto [sequence, head] = std::div(of_all_heads, call_.cache_heads);
    const std::int64_t row = grain * kernels_.grain();
    scorer.pack(sequence, head, {row, std::min(row + kernels_.grain(), call_.rows())},
                prepared + index_of(sequence, head, row) * packed_row_bytes_);
  }
}

Range Attention::band_of(std::int64_t sequence, std::int64_t band) const {
  const Range reach = Visibility(call_, sequence).reach({0, call_.tokens});
  const std::int64_t tile = kernels_.tile;
  const std::int64_t first = reach.first / tile;
  const Range tiles =
      Share{static_cast<std::uint64_t>(band), static_cast<std::uint64_t>(bands_)}.of(
          std::max<std::int64_t>(ceil_div(reach.last, tile) - first, 0));
  return {(first + tiles.first) * tile, std::min((first + tiles.last) * tile, reach.last)};
}

void Attention::compute(const std::uint8_t* prepared, ScratchPool& scratch, Share share) const {
  // Unlike a product, this writes to its workspace, as its callers are told.
  auto* workspace = const_cast<std::uint8_t*>(prepared);
  const std::int64_t grain = kernels_.grain();
  const Range own = share.of(call_.sequences * bands_ * call_.cache_heads * grains());
  for (std::int64_t task = own.first; task < own.last;) {
    const auto [of_all_heads, first_grain] = std::div(task, grains());
    const auto [plane, head] = std::div(of_all_heads, call_.cache_heads);
    const auto [sequence, band] = std::div(plane, bands_);
    // Blocks of equal size: whole heads if they fit, and otherwise parts of one.
    const auto evenly = [](std::int64_t count, std::int64_t most) {
      return ceil_div(count, ceil_div(count, std::max<std::int64_t>(most, 1)));
    };
    const std::int64_t taken =
        evenly(std::min(grains() - first_grain, own.last - task), block_rows() / grain);
    const std::int64_t heads =
        taken != grains() ? 1
                          : evenly(std::min(call_.cache_heads - head, (own.last - task) / taken),
                                   2 * block_rows() / call_.rows());
    attend({sequence,
            {head, head + heads},
            {first_grain * grain, std::min((first_grain + taken) * grain, call_.rows())},
            band_of(sequence, band)},
           band, workspace, scratch);
    task += heads * taken;
  }
}

float* Attention::partial_at(std::uint8_t* workspace, std::int64_t index, std::int64_t band) const {
  return reinterpret_cast<float*>(workspace + partials_at_) +
         (band * all_rows() + index) * (kPartialHeader + call_.values.width);
}

void Attention::attend(const AttentionBlock& block, std::int64_t band, std::uint8_t* workspace,
                       ScratchPool& scratch) const {
  const auto deliver_all = [&](const auto& partial_of) {
    for (std::int64_t head = block.cache_heads.first; head < block.cache_heads.last; ++head) {
      for (std::int64_t row = block.rows.first; row < block.rows.last; ++row) {
        const Partial partial = partial_of(head, row);
        if (bands_ == 1) {
          finish_row(call_, call_.query(block.sequence, head, row), std::span(&partial, 1));
          continue;
        }
        float* kept = partial_at(workspace, index_of(block.sequence, head, row), band);
        kept[0] = partial.largest;
        kept[1] = partial.weight;
        kept[2] = partial.divisor;
        if (partial.weight != 0)
          std::copy_n(partial.sums, call_.values.width, kept + kPartialHeader);
      }
    }
  };
  if (kernels_.interprets()) {
    std::vector<float> sums(call_.values.width);
    deliver_all([&](std::int64_t head, std::int64_t row) {
      return interpret_row(call_, block.sequence, head, row, block.positions, sums);
    });
  } else {
    const std::uint8_t* packed =
        bands_ != 1 ? workspace + index_of(block.sequence, 0, 0) * packed_row_bytes_ : nullptr;
    const Sweep sweep(call_, kernels_, block, packed, scratch);
    deliver_all([&](std::int64_t head, std::int64_t row) { return sweep.partial(head, row); });
  }
  if (bands_ != 1) merge_if_last(block, workspace);
}

void Attention::merge_if_last(const AttentionBlock& block, std::uint8_t* workspace) const {
  auto* counts = reinterpret_cast<std::uint32_t*>(workspace + counts_at_);
  std::array<Partial, kMostBands> partials;
  for (std::int64_t head = block.cache_heads.first; head < block.cache_heads.last; ++head) {
    for_parts(block.rows, kernels_.grain(), [&](Range rows) {
      // Counting on, and never resetting, lets a workspace be computed from again.
      if (++std::atomic_ref(counts[index_of(block.sequence, head, rows.first)]) % bands_ != 0)
        return;
      for (std::int64_t row = rows.first; row < rows.last; ++row) {
        for (std::int64_t band = 0; band < bands_; ++band) {
          const float* kept = partial_at(workspace, index_of(block.sequence, head, row), band);
          partials[band] = {kept[0], kept[1], kept + kPartialHeader, kept[2]};
        }
        finish_row(call_, call_.query(block.sequence, head, row),
                   std::span(partials).first(bands_));
      }
    });
  }
}

}  // namespace qj
