#include "runtime/ops/loop_nest.hpp"

#include <algorithm>
#include <cstring>

#include "dispatch/kernels/amx_session.hpp"
#include "formats/arithmetic.hpp"
#include "formats/reference/interpreter.hpp"
#include "jit/lower/wide_kernel.hpp"
#include "runtime/simd/activation_packer.hpp"

namespace qj {
namespace {

// Tiles that share the prefetching of the next weights; later ones repeat the last part.
constexpr std::int64_t kPrefetchingTiles = 16;
// Of each stream of a direct kernel, so that the epilogue gets rows of some length.
constexpr std::int64_t kStripsWrittenAtOnce = 8;

}  // namespace

LoopNest::LoopNest(const KernelSet& kernels, const Matrix& matrix, std::int64_t batch,
                   std::int64_t rows)
    : kernels_(kernels),
      tuning_(kernels.tuning()),
      kernel_(matrix.stored.in != 0 ? kernels.for_batch(batch) : nullptr),
      matrix_(matrix),
      strips_(matrix),
      layout_(matrix, kernels.mode(), kernel_),
      rows_(rows) {
  if (kernel_ == nullptr || !kernel_->variant.batched()) return;
  const auto units = static_cast<std::int64_t>(matrix.stored.units);
  block_units_ = kernel_->plan.is_wide()
                     ? kernel_->plan.group / matrix.format().unit_weights
                     : ceil_div(units, ceil_div<std::int64_t>(units, tuning_.block_units));
}

std::int64_t LoopNest::expanded_strip_bytes() const {
  return kernel_->plan.is_wide() ? wide_strip_bytes(kernel_->plan)
                                 : block_units_ * kernel_->expanded_unit_bytes;
}

std::int64_t LoopNest::block_strips() const {
  return round_up<std::int64_t>(std::min<std::int64_t>(tuning_.block_strips, strips_.count()),
                                tuning_.tile_strips);
}

std::int64_t LoopNest::sum_bytes() const {
  const auto direct_strips = std::min<std::int64_t>(
      {tuning_.streams * kStripsWrittenAtOnce, tuning_.direct_strips, strips_.count()});
  return 4 * kPanelRows * rows_ * (block_units_ != 0 ? block_strips() : direct_strips);
}

std::int64_t LoopNest::listed_lines() const {
  return std::min(ceil_div<std::int64_t>(rows_, kernel_->variant.rows), kPrefetchingTiles) *
         tile_prefetches();
}

LoopNest::Scratch<std::uint64_t> LoopNest::scratch_sizes() const {
  Scratch<std::uint64_t> sizes{};
  sizes.sums = kernel_ != nullptr ? sum_bytes() : 4 * kPanelRows * rows_;
  if (kernel_ != nullptr) sizes.staging = strips_.staging_bytes();
  if (block_units_ != 0) {
    sizes.expanded = tuning_.tile_strips * expanded_strip_bytes();
    if (kernel_->plan.is_wide()) sizes.expanded += block_units_ * kernel_->expanded_unit_bytes;
    sizes.lines = 8 * listed_lines();
  }
  return sizes;
}

std::uint64_t LoopNest::scratch_bytes() const {
  const auto [sums, expanded, lines, staging] = scratch_sizes();
  return sums + expanded + lines + staging;
}

void LoopNest::run(const std::uint8_t* x, std::uint8_t* scratch, const Epilogue& epilogue) const {
  const Scratch<std::uint64_t> sizes = scratch_sizes();
  std::uint8_t* lines = scratch + sizes.sums + sizes.expanded;
  run(x, {scratch, scratch + sizes.sums, lines, lines + sizes.lines}, epilogue);
}

void LoopNest::run(const std::uint8_t* x, const Scratch<std::uint8_t*>& scratch,
                   const Epilogue& epilogue) const {
  const Pass pass = {x, scratch, epilogue};
  const Range strips = strips_.covering(epilogue.outputs);
  if (kernel_ == nullptr) {
    interpret(pass, strips);
  } else if (block_units_ == 0) {
    for_parts(strips, tuning_.direct_strips, [&](Range part) { run_direct(pass, part); });
  } else {
    strips_.list_lines(
        tuning_.tile_strips, block_units_,
        {reinterpret_cast<std::int64_t*>(scratch.lines), static_cast<std::size_t>(listed_lines())});
    for_parts(strips, block_strips(), [&](Range part) { run_batched(pass, part); });
  }
}

void LoopNest::interpret(const Pass& pass, Range strips) const {
  Interpreter interpreter(matrix_, kernels_.mode());
  auto* sums = reinterpret_cast<float*>(pass.scratch.sums);
  for (std::int64_t strip = strips.first; strip < strips.last; ++strip) {
    const std::int64_t first = strips_.first_output(strip);
    const Range outputs = pass.epilogue.outputs.within({first, first + kPanelRows});
    for (std::int64_t output = outputs.first; output < outputs.last; ++output) {
      interpreter.multiply_row(output, reinterpret_cast<const float*>(pass.x), rows_,
                               sums + (output - first), kPanelRows);
    }
    pass.epilogue.write({sums, 0, 1, 0}, 1, {0, rows_}, first);
  }
}

void LoopNest::run_direct(const Pass& pass, Range strips) const {
  const std::int64_t strip_floats = rows_ * kPanelRows;
  const std::int64_t streams = std::min<std::int64_t>(tuning_.streams, strips.size());
  auto* sums = reinterpret_cast<float*>(pass.scratch.sums);
  std::uint8_t* staging = pass.scratch.staging;

  const auto multiply = [&](std::int64_t first, std::int64_t count, std::int64_t gap, float* to) {
    strips_.cover(first, count, gap, 0, matrix_.stored.units, staging,
                  [&](const Patch& patch, std::int64_t strip, std::int64_t unit) {
                    kernel_->multiply(patch, pass.x + unit * rows_ * kernel_->activation_unit_bytes,
                                      to + strip * strip_floats, tuning_.prefetch_bytes);
                  });
  };
  const auto write = [&](const float* from, std::int64_t step, Range written) {
    pass.epilogue.write({from, 0, 1, step}, written.size(), {0, rows_},
                        strips_.first_output(written.first));
  };
  const auto multiply_neighbours = [&](Range part) {
    std::fill_n(sums, part.size() * strip_floats, 0.0F);
    multiply(part.first, part.size(), 1, sums);
    write(sums, strip_floats, part);
  };
  // The streams lie far apart, and each runs on through neighbouring strips.
  const std::int64_t gap = strips.size() / streams;
  const std::int64_t round_floats = streams * strip_floats;
  for_parts({strips.first, strips.first + gap}, kStripsWrittenAtOnce, [&](Range part) {
    if (gap == 1) return multiply_neighbours({part.first, part.first + streams});
    std::fill_n(sums, part.size() * round_floats, 0.0F);
    for (std::int64_t i = 0; i < part.size(); ++i)
      multiply(part.first + i, streams, gap, sums + i * round_floats);
    for (std::int64_t i = 0; i < streams; ++i)
      write(sums + i * strip_floats, round_floats, {part.first + i * gap, part.last + i * gap});
  });
  const Range rest = {strips.first + gap * streams, strips.last};
  if (rest.size() != 0) multiply_neighbours(rest);
}

void LoopNest::expand(const Pass& pass, Range column, Range units) const {
  const std::int64_t stride = expanded_strip_bytes();
  const std::int64_t unit_bytes = kernel_->expanded_unit_bytes;
  std::uint8_t* expanded = pass.scratch.expanded;
  const auto cover = [&](std::int64_t first, std::int64_t count, const auto& run) {
    strips_.cover(first, count, 1, units.first, units.size(), pass.scratch.staging, run);
  };
  // A missing strip's sums are dropped, but stale bytes could be slow subnormals.
  std::memset(expanded + column.size() * stride, 0, (tuning_.tile_strips - column.size()) * stride);
  if (!kernel_->plan.is_wide()) {
    return cover(column.first, column.size(),
                 [&](const Patch& patch, std::int64_t strip, std::int64_t unit) {
                   kernel_->expand(patch, expanded + strip * stride + unit * unit_bytes, stride);
                 });
  }
  std::uint8_t* floats = expanded + tuning_.tile_strips * stride;
  for (std::int64_t strip = column.first; strip < column.last; ++strip, expanded += stride) {
    auto* largest = reinterpret_cast<float*>(expanded);
    std::fill_n(largest, kPanelRows, 0.0F);
    cover(strip, 1, [&](const Patch& patch, std::int64_t /*strip*/, std::int64_t unit) {
      kernel_->expand_wide(patch, floats + unit * unit_bytes, largest);
    });
    group_packer(kernel_->plan.target)
        .round_strip(kernel_->plan, reinterpret_cast<const float*>(floats),
                     units.size() * matrix_.format().unit_weights, expanded);
  }
}

void LoopNest::run_batched(const Pass& pass, Range strips) const {
  const std::int64_t width = tuning_.tile_strips;
  const auto all_units = static_cast<std::int64_t>(matrix_.stored.units);
  const std::int64_t stride = expanded_strip_bytes();
  const std::int64_t tile_bytes = layout_.offset(kernel_->variant.rows);
  auto* sums = reinterpret_cast<float*>(pass.scratch.sums);
  std::uint8_t* expanded = pass.scratch.expanded;
  const std::span lines(reinterpret_cast<std::int64_t*>(pass.scratch.lines), listed_lines());
  std::fill_n(sums, round_up(strips.size(), width) * rows_ * kPanelRows, 0.0F);
  AmxSession session;

  for_parts({0, all_units}, block_units_, [&](Range units) {
    const std::int64_t bytes_before = layout_.bytes_of_units(units.first);
    for_parts(strips, width, [&](Range column) {
      expand(pass, column, units);
      const bool wraps = column.last == strips.last;
      const std::int64_t next_unit = !wraps ? units.first : units.last < all_units ? units.last : 0;
      const std::int64_t next_strip = wraps && next_unit != 0 ? strips.first : column.last;
      PrefetchList prefetch = {strips_.address(next_strip, next_unit), lines.data()};
      float* tile_sums = sums + (column.first - strips.first) * rows_ * kPanelRows;
      const std::uint8_t* x = pass.x;
      for_parts({0, rows_}, kernel_->variant.rows, [&](Range tile) {
        const Kernel& kernel = *kernels_.for_tile(tile.size());
        if (kernel.amx) session.use(*kernel.amx);
        kernel.multiply_expanded(expanded, stride, units.size(), x + tile.size() * bytes_before,
                                 tile_sums, prefetch);
        if (prefetch.offsets + tile_prefetches() <= &lines.back())
          prefetch.offsets += tile_prefetches();
        tile_sums += width * tile.size() * kPanelRows;
        x += tile_bytes;
      });
    });
  });
  write_block(pass, strips);
}

// The sums lie by column, then tile, strip and row.
void LoopNest::write_block(const Pass& pass, Range strips) const {
  const std::int64_t width = tuning_.tile_strips;
  const auto* sums = reinterpret_cast<const float*>(pass.scratch.sums);
  for_parts({0, rows_}, kernel_->variant.rows, [&](Range tile) {
    const StripSums first_row = {sums + tile.first * width * kPanelRows, tile.size() * kPanelRows,
                                 width, width * rows_ * kPanelRows};
    pass.epilogue.write(first_row, strips.size(), tile, strips_.first_output(strips.first));
  });
}

}  // namespace qj
