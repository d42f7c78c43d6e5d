#include "runtime/ops/amx_race.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cmath>
#include <memory>
#include <mutex>
#include <tuple>
#include <vector>

#include "dispatch/tuning/auto_mode.hpp"
#include "formats/arithmetic.hpp"
#include "formats/reference/demanding_sample.hpp"
#include "formats/reference/sample.hpp"
#include "runtime/ops/loop_nest.hpp"
#include "runtime/system/buffer.hpp"

namespace qj {
namespace {

constexpr int kRacedOutputs = 128;
constexpr int kLeastRacedInputs = 1024;
constexpr std::array kRacedBatches = {32, 256};
// The best counts. The first wakes the tiles, and the system may take the core in any.
constexpr int kRounds = 5;

// One side's kernels, with x prepared for them.
class Runner {
 public:
  Runner(const KernelSet& kernels, const Matrix& weights)
      : kernels_(kernels),
        weights_(weights),
        row_kernels_(unchecked_row_kernels(kernels.tier().isa)),
        longest_(kernels, weights, rows(1), rows(1)),
        x_(allocate_buffer(longest_.layout().bytes(rows(1)))),
        scratch_(allocate_buffer(longest_.scratch_bytes())),
        y_(rows(1) * kRacedOutputs) {
    const std::vector<float> row =
        demanding_activations(weights.format(), Activations::f32, 1, weights.stored.in);
    longest_.layout().pack(row_kernels_, {std::as_bytes(std::span(row)).data(), FloatType::f32, 0},
                           rows(1), x_.get(), {});
  }

  void run_each_batch() {
    const OutputRows y = {std::as_writable_bytes(std::span(y_)).data(), FloatType::f32,
                          kRacedOutputs};
    for (std::size_t i = 0; i < least_.size(); ++i) {
      const auto start = std::chrono::steady_clock::now();
      LoopNest(kernels_, weights_, rows(i), rows(i))
          .run(x_.get(), scratch_.get(),
               {.kernels = row_kernels_, .outputs = {0, kRacedOutputs}, .y = y});
      const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
      least_[i] = std::min(least_[i], took.count());
    }
  }

  BatchCost cost() const {
    const double for_row = (least_[1] - least_[0]) / (rows(1) - rows(0));
    return {least_[0] - for_row * rows(0), for_row};
  }

 private:
  // Whole tiles need no further kernels.
  int rows(std::size_t batch) const {
    return round_up(kRacedBatches[batch], kernels_.tuning().tile_rows);
  }

  const KernelSet& kernels_;
  const Matrix& weights_;
  const RowKernels& row_kernels_;
  LoopNest longest_;
  std::shared_ptr<std::uint8_t> x_;
  std::shared_ptr<std::uint8_t> scratch_;
  std::vector<float> y_;
  std::array<double, kRacedBatches.size()> least_ = {HUGE_VAL, HUGE_VAL};
};

int race(const Format& format, Order order, const KernelSet& tiles, const KernelSet& vectors) {
  if (vectors.interprets()) return 1;
  const Geometry geometry(format, order, kRacedOutputs,
                          round_up<std::uint64_t>(kLeastRacedInputs, format.unit_weights));
  const std::shared_ptr<std::uint8_t> bytes = allocate_buffer(geometry.size);
  fill_with_samples(geometry, 1, bytes.get());
  const Matrix weights(geometry, bytes.get());
  Runner on_tiles(tiles, weights);
  Runner on_vectors(vectors, weights);
  for (int round = 0; round < kRounds; ++round) {
    on_tiles.run_each_batch();
    on_vectors.run_each_batch();
  }
  return break_even(on_tiles.cost(), on_vectors.cost());
}

// All contexts share it, so that they give the same bits.
struct Verdict {
  std::tuple<std::uint64_t, Activations, Activations> race;  // a format's content, and both modes
  std::atomic<int> rows = 0;
  std::mutex racing;
};

Verdict& verdict_on(const Format& format, Activations mode, Activations rival) {
  // Never destroyed, since a host's threads may multiply while the process exits.
  static auto& verdicts = *new GrowingSet<Verdict, 64>;
  const std::tuple key(format.content_hash, mode, rival);
  return verdicts.find_or_add(
      format.content_hash, [&](const Verdict& verdict) { return verdict.race == key; },
      [&] { return Verdict{key}; });
}

int raced_rows(KernelTable& table, const FormatPtr& format, Order order, Activations mode,
               Activations rival) {
  Verdict& verdict = verdict_on(*format, mode, rival);
  if (const int known = verdict.rows; known != 0) return known;
  const KernelSet tiles(table, format, order, mode, kAmxRows, KernelSet::Batches::one, true);
  if (!tiles.tuning().amx) return kNoBatch;  // the table has told why
  const int tile_rows = table.entry(format, order, Isa::amx).tuning(rival).tile_rows;
  const KernelSet vectors(table, format, order, rival, round_up(kRacedBatches[0], tile_rows),
                          KernelSet::Batches::one);
  std::unique_lock lock(verdict.racing);
  if (verdict.rows != 0) return verdict.rows;
  const int rows = verdict.rows = race(*format, order, tiles, vectors);
  lock.unlock();
  if (table.log()) {
    const int least = std::max(rows, tiles.tuning().direct_rows + 1);
    table.log()(fmt::format("{} {} {}", tiles.selection().name,
                            rows == kNoBatch ? "lost its race against"
                                             : fmt::format("from {} rows on is faster than", least),
                            vectors.selection().name));
  }
  return rows;
}

}  // namespace

ModeChoice choose_mode(KernelTable& table, const FormatPtr& format, Order order, Activations wanted,
                       const ProductShape& shape) {
  const Isa isa = table.best().isa;
  const std::uint64_t rows = shape.rows;
  const Activations rival = resolve_mode(wanted, *format, isa, shape);
  const std::optional<Activations> mode = amx_mode(wanted, *format, isa, shape.in);
  if (!mode) return {rival};
  const Tuning& tuning = table.entry(format, order, isa).tuning(*mode);
  if (rows <= tuning.direct_rows) return {rival};
  const int least =
      tuning.amx_rows != 0 ? tuning.amx_rows : raced_rows(table, format, order, *mode, rival);
  return least != kNoBatch && rows >= least ? ModeChoice{*mode, true} : ModeChoice{rival};
}

int break_even(const BatchCost& tiles, const BatchCost& vectors) {
  constexpr double kLeastSpeedup = 1.05;
  int least = kNoBatch;
  for (const int rows : {512, 256, 128, 64, 32, kMaxTileRows}) {
    const auto time = [rows](const BatchCost& cost) { return cost.fixed + rows * cost.for_row; };
    if (time(tiles) * kLeastSpeedup >= time(vectors)) return least;
    least = rows;
  }
  return 1;
}

}  // namespace qj
