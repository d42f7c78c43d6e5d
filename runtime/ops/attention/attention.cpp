#include "runtime/ops/attention/attention.hpp"

#include <algorithm>
#include <atomic>

#include "formats/arithmetic.hpp"
#include "runtime/ops/attention/interpreted_row.hpp"
#include "runtime/ops/attention/sweep.hpp"
#include "runtime/ops/attention/word_sweep.hpp"

namespace qj {
namespace {

constexpr std::int64_t kMostBands = 32;
// For the threads of a large machine. More bands than give these would only cost their merging.
constexpr std::int64_t kEnoughTasks = 128;
// Of all bands, which bounds the workspace.
constexpr std::int64_t kMostPartials = 2048;
// Of a block, to pay for decoding the cache.
constexpr std::int64_t kFewestBlockRows = 72;
constexpr std::int64_t kFewestWordRows = 192;
constexpr std::uint64_t kMostTurnsPerThread = 8;
// A partial result is its largest score, its weight, its divisor, and then its sums.
constexpr std::int64_t kPartialHeader = 3;

// The size of the fewest equal parts of `count` that have at most `most` each.
std::int64_t even_part(std::int64_t count, std::int64_t most) {
  return ceil_div(count, ceil_div(count, std::max<std::int64_t>(most, 1)));
}

}  // namespace

Attention::Attention(KernelTable& table, const AttentionCall& call)
    : call_(call),
      kernels_(table, {*call.keys.format, *call.values.format, call.keys.width, call.values.width,
                       call.cache_heads * (call.keys.row_bytes + call.values.row_bytes),
                       std::max<std::int64_t>(call.rows(), 1), call.mode, call.softcap != 0,
                       call.allows_words}) {
  if (all_rows() == 0) return;
  // In words, positions cost half as much, and starting a band costs no less.
  const std::int64_t shortest = kernels_.tuning().attention_band * (kernels_.words ? 2 : 1);
  const std::int64_t enough = kEnoughTasks / (call.sequences * call.cache_heads);
  bands_ = std::clamp<std::int64_t>(
      std::min({span() / shortest, enough, kMostPartials / all_rows()}), 1, kMostBands);
  if (bands_ == 1) return;
  if (shares_queries()) packed_row_bytes_ = Scorer(call, kernels_).packed_row_bytes();
  partials_at_ = round_up<std::uint64_t>(all_rows() * packed_row_bytes_, kLineBytes);
  counts_at_ = partials_at_ + 4 * all_rows() * bands_ * (kPartialHeader + call.values.width);
  end_ = counts_at_ + 4 * all_rows();
}

std::uint64_t Attention::most_prepared_bytes() const {
  // The packing depends on the rows, and on the ISA that their kernels may fall to.
  const Format& format = **call_.keys.format;
  std::uint64_t row_bytes = 4 * padded_query_floats(call_.keys.width);
  for (const Isa isa : kIsas) {
    for (const bool batched : {false, true}) {
      const DotPlan plan(format, host_cpu().target(isa), call_.mode, batched);
      row_bytes =
          std::max<std::uint64_t>(row_bytes, ceil_div(call_.keys.width, format.unit_weights) *
                                                 plan.bytes(format.unit_weights));
    }
  }
  // More rows have one band, and so no workspace.
  const std::int64_t rows = std::min(all_rows(), kMostPartials / 2);
  const std::int64_t partials = std::min(rows * kMostBands, kMostPartials);
  return round_up<std::uint64_t>(rows * row_bytes, kLineBytes) +
         4 * (partials * (kPartialHeader + call_.values.width) + rows);
}

std::int64_t Attention::grains() const { return ceil_div(call_.rows(), kernels_.grain()); }

// The most positions that a sequence's tokens can see between them.
std::int64_t Attention::span() const {
  return call_.window != 0 ? std::min(call_.positions, call_.window + call_.tokens)
                           : call_.positions;
}

std::int64_t Attention::block_rows() const {
  const auto fitting = [&](std::int64_t row_bytes, std::int64_t fewest) {
    const std::int64_t rows = (kernels_.tuning().attention_block_kib << 10) / row_bytes;
    return round_up(std::max(rows, fewest), kernels_.grain());
  };
  if (kernels_.words)
    return fitting(2 * call_.keys.width + 4 * call_.values.width, kFewestWordRows);
  return fitting(4 * (call_.keys.width + call_.values.width + 2 * kernels_.tile), kFewestBlockRows);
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
  const double worthwhile = work / kernels_.tuning().attention_share_work;
  const auto most = static_cast<std::uint64_t>(std::max(std::min(worthwhile, tasks), 1.0));
  if (most <= threads || threads == 1) return std::min(most, threads);
  // A share should have all heads of its bands, or else whole blocks of rows.
  const std::int64_t wholes = planes * ceil_div(call_.cache_heads * call_.rows(), block_rows());
  return threads * std::clamp<std::uint64_t>(std::min<std::uint64_t>(wholes / 2, most) / threads, 1,
                                             kMostTurnsPerThread);
}

void Attention::prepare(std::uint8_t* prepared, Share share) const {
  if (bands_ == 1) return;
  if (share.index == 0) std::fill(prepared + counts_at_, prepared + end_, 0);
  if (!shares_queries()) return;
  const Scorer scorer(call_, kernels_);
  const Range own = share.of(call_.sequences * call_.cache_heads * grains());
  for (std::int64_t index = own.first; index < own.last; ++index) {
    const auto [sequence, band, head, rows] = task_at(index, 1);
    scorer.pack(sequence, head, rows,
                prepared + index_of(sequence, head, rows.first) * packed_row_bytes_);
  }
}

Attention::Task Attention::task_at(std::int64_t index, std::int64_t bands) const {
  const auto [of_all_heads, grain] = std::div(index, grains());
  const auto [of_all_bands, head] = std::div(of_all_heads, call_.cache_heads);
  const auto [sequence, band] = std::div(of_all_bands, bands);
  const std::int64_t row = grain * kernels_.grain();
  return {sequence, band, head, {row, std::min(row + kernels_.grain(), call_.rows())}};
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

// Blocks are of equal size: whole heads if they fit, and otherwise parts of one.
AttentionBlock Attention::first_block_of(Range tasks) const {
  const std::int64_t grain = kernels_.grain();
  auto [sequence, band, head, rows] = task_at(tasks.first, bands_);
  const std::int64_t own_grains = std::min(grains() - rows.first / grain, tasks.size());
  rows.last =
      std::min(rows.first + grain * even_part(own_grains, block_rows() / grain), call_.rows());
  std::int64_t heads = 1;
  if (rows.size() == call_.rows()) {
    const std::int64_t own_heads = std::min(call_.cache_heads - head, tasks.size() / grains());
    // Heads share the room for scores and weights, which is about half of a block of floats.
    heads = even_part(own_heads, (kernels_.words ? 1 : 2) * block_rows() / call_.rows());
  }
  return {sequence, band, {head, head + heads}, rows, band_of(sequence, band)};
}

void Attention::compute(const std::uint8_t* prepared, ScratchPool& scratch, Share share) const {
  // Unlike a product, this writes to its workspace, as its callers are told.
  auto* workspace = const_cast<std::uint8_t*>(prepared);
  Range tasks = share.of(call_.sequences * bands_ * call_.cache_heads * grains());
  while (tasks.size() > 0) {
    const AttentionBlock block = first_block_of(tasks);
    attend(block, workspace, scratch);
    tasks.first += block.cache_heads.size() * ceil_div(block.rows.size(), kernels_.grain());
  }
}

float* Attention::partial_at(std::uint8_t* workspace, std::int64_t index, std::int64_t band) const {
  return reinterpret_cast<float*>(workspace + partials_at_) +
         (band * all_rows() + index) * (kPartialHeader + call_.values.width);
}

void Attention::attend(const AttentionBlock& block, std::uint8_t* workspace,
                       ScratchPool& scratch) const {
  const auto deliver_all = [&](const auto& partial_of) {
    for (std::int64_t head = block.cache_heads.first; head < block.cache_heads.last; ++head) {
      for (std::int64_t row = block.rows.first; row < block.rows.last; ++row) {
        const Partial partial = partial_of(head, row);
        if (bands_ == 1) {
          finish_row(call_, call_.query(block.sequence, head, row), std::span(&partial, 1));
          continue;
        }
        float* kept = partial_at(workspace, index_of(block.sequence, head, row), block.band);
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
  } else if (kernels_.words) {
    WordSweep sweep(call_, kernels_, block, scratch);
    deliver_all([&](std::int64_t head, std::int64_t row) { return sweep.partial(head, row); });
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
