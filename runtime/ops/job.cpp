#include "runtime/ops/job.hpp"

#include <algorithm>
#include <cstring>

#include "formats/arithmetic.hpp"
#include "formats/reference/interpreter.hpp"
#include "jit/lower/activation_packer.hpp"

namespace qj {
namespace {

// Tiles that share the prefetching of the next weights; later ones repeat the last part.
constexpr std::int64_t kPrefetchingTiles = 4;

// Calls visit(part) for consecutive parts of at most `size`.
template <class Visit>
void for_parts(Range range, std::int64_t size, Visit visit) {
  for (std::int64_t first = range.first; first < range.last; first += size) {
    visit(Range{first, std::min(first + size, range.last)});
  }
}

std::int64_t length(Range range) { return range.last - range.first; }

// A size for parts of `count` that are about equal, at most about `most`, and multiples of `step`.
std::int64_t even_part(std::int64_t count, std::int64_t most, std::int64_t step) {
  return round_up(ceil_div(count, ceil_div(count, most)), step);
}

}  // namespace

Range share_of(std::int64_t count, std::uint64_t ith, std::uint64_t nth) {
  if (nth == 1) return {0, count};
  const auto boundary = [&](std::uint64_t i) {
    return static_cast<std::int64_t>(static_cast<__uint128_t>(count) * i / nth);
  };
  return {boundary(ith), boundary(ith + 1)};
}

Job::Job(KernelTable& table, const Weights& weights, Activations mode, const Operands& operands)
    : matrix_(weights.matrix()), strips_(matrix_), mode_(mode), operands_(operands) {
  KernelTable::Entry& entry = table.entry(weights.format(), matrix_.stored.order);
  tuning_ = entry.tuning(mode);
  Variant variant = tuning_.variant_for(mode, operands.m);
  tile_rows_ = variant.rows;
  selection_ = &table.select(entry, variant);
  variant.rows = variant.batched() ? static_cast<int>(operands.m % tile_rows_) : 0;
  const Selection* last = variant.rows == 0 ? selection_ : &table.select(entry, variant);
  if (!last->kernel) selection_ = last;
  if (selection_->kernel) {
    full_ = selection_->kernel.get();
    last_ = last->kernel.get();
  }
  row_bytes_ =
      checked_size(matrix_.stored.units, full_ != nullptr ? full_->activation_unit_bytes
                                                          : 4 * matrix_.format().unit_weights);
}

Job Job::activation_rows(std::uint64_t first, std::uint64_t count) const {
  Job part = *this;
  part.operands_.m = count;
  part.operands_.x += first * operands_.x_stride;
  part.operands_.y += first * operands_.y_stride;
  return part;
}

std::uint64_t Job::prepared_bytes() const { return checked_size(operands_.m, row_bytes_); }

std::uint64_t Job::prepared_signature() const {
  std::uint64_t signature = matrix_.format().content_hash;
  const auto add = [&](auto... parts) {
    ((signature = signature * 0x100000001B3 + static_cast<std::uint64_t>(parts)), ...);
  };
  add(matrix_.stored.in, operands_.m, row_bytes_, mode_);
  if (full_ != nullptr) {
    add(tile_rows_, full_->plan.wide_seeds, full_->plan.words, full_->plan.scaled_codes);
  }
  return signature;
}

void Job::prepare(std::uint8_t* prepared, std::uint64_t ith, std::uint64_t nth) const {
  const auto m = static_cast<std::int64_t>(operands_.m);
  const Range rows = share_of(m, ith, nth);
  for (std::int64_t row = rows.first; row < rows.last; ++row) {
    const std::span x(operands_.x + row * operands_.x_stride, matrix_.stored.in);
    if (full_ == nullptr) {
      prepare_reference(matrix_.format(), mode_, x,
                        {reinterpret_cast<float*>(prepared + row * row_bytes_), row_bytes_ / 4});
      continue;
    }
    const std::int64_t tile = row - row % tile_rows_;
    pack_activations(matrix_.format(), full_->plan, x, static_cast<int>(row - tile),
                     static_cast<int>(std::min(tile_rows_, m - tile)),
                     prepared + tile * row_bytes_);
  }
}

void Job::compute(const std::uint8_t* prepared, ScratchPool& scratch, std::uint64_t ith,
                  std::uint64_t nth) const {
  const auto m = static_cast<std::int64_t>(operands_.m);
  if (m == 0 || matrix_.rows == 0) return;
  if (full_ == nullptr || matrix_.stored.in == 0) {
    return interpret(prepared, share_of(matrix_.rows, ith, nth));
  }
  if (!full_->variant.batched()) {
    return for_parts(share_of(strips_.count(), ith, nth), tuning_.direct_strips,
                     [&](Range strips) { compute_direct(prepared, scratch, strips); });
  }
  // Shares are cut from all pairs of a block of activation rows and a tile's strips.
  const std::int64_t width = tuning_.tile_strips;
  const std::int64_t columns = ceil_div(strips_.count(), width);
  const std::int64_t block_rows = even_part(m, tuning_.block_rows, tile_rows_);
  const Range share = share_of(ceil_div(m, block_rows) * columns, ith, nth);
  for (std::int64_t block = share.first / columns; block * columns < share.last; ++block) {
    const Range rows = {block * block_rows, std::min(m, (block + 1) * block_rows)};
    const Range strips = {std::max<std::int64_t>(share.first - block * columns, 0) * width,
                          std::min((share.last - block * columns) * width, strips_.count())};
    for_parts(strips, round_up<std::int64_t>(tuning_.block_strips, width),
              [&](Range part) { compute_batched(prepared, scratch, rows, part); });
  }
}

void Job::interpret(const std::uint8_t* prepared, Range rows) const {
  Interpreter interpreter(matrix_, mode_);
  for (std::int64_t row = rows.first; row < rows.last; ++row) {
    interpreter.multiply_row(row, reinterpret_cast<const float*>(prepared), operands_.m,
                             operands_.y + row, operands_.y_stride);
  }
}

void Job::compute_direct(const std::uint8_t* prepared, ScratchPool& scratch, Range strips) const {
  const std::int64_t strip_floats = tile_rows_ * kPanelRows;
  const std::int64_t streams = std::min<std::int64_t>(tuning_.streams, length(strips));
  const std::int64_t sum_bytes = 4 * streams * strip_floats;
  const ScratchPool::Lease lease(scratch, sum_bytes + strips_.staging_bytes());
  auto* sums = reinterpret_cast<float*>(lease.data());

  const auto multiply = [&](std::int64_t first, std::int64_t count, std::int64_t gap) {
    std::fill_n(sums, count * strip_floats, 0.0F);
    strips_.cover(first, count, gap, 0, matrix_.stored.units, lease.data() + sum_bytes,
                  [&](const Patch& patch, std::int64_t strip, std::int64_t unit) {
                    full_->multiply(patch,
                                    prepared + unit * tile_rows_ * full_->activation_unit_bytes,
                                    sums + strip * strip_floats, tuning_.prefetch_bytes);
                  });
    for (std::int64_t strip = 0; strip < count; ++strip) {
      write_strip(sums + strip * strip_floats, {0, tile_rows_}, first + strip * gap);
    }
  };
  // The streams lie far apart, and each runs on through neighbouring strips.
  const std::int64_t gap = length(strips) / streams;
  for (std::int64_t first = 0; first < gap; ++first) multiply(strips.first + first, streams, gap);
  const std::int64_t rest = strips.first + gap * streams;
  if (rest < strips.last) multiply(rest, strips.last - rest, 1);
}

void Job::compute_batched(const std::uint8_t* prepared, ScratchPool& scratch, Range rows,
                          Range strips) const {
  const std::int64_t width = tuning_.tile_strips;
  const auto all_units = static_cast<std::int64_t>(matrix_.stored.units);
  const std::int64_t block_units = even_part(all_units, tuning_.block_units, 1);
  const std::int64_t stride = block_units * full_->expanded_unit_bytes;
  const std::int64_t sum_bytes = 4 * round_up(length(strips), width) * length(rows) * kPanelRows;
  const std::int64_t tile_prefetches = block_units * full_->unit_prefetches;
  const std::int64_t prefetching_tiles =
      std::min(ceil_div(length(rows), tile_rows_), kPrefetchingTiles);
  const std::int64_t list_bytes = 8 * prefetching_tiles * tile_prefetches;
  const ScratchPool::Lease lease(scratch,
                                 sum_bytes + width * stride + list_bytes + strips_.staging_bytes());
  auto* sums = static_cast<float*>(std::memset(lease.data(), 0, sum_bytes));
  std::uint8_t* expanded = lease.data() + sum_bytes;
  const std::span lines(reinterpret_cast<std::int64_t*>(expanded + width * stride), list_bytes / 8);
  std::uint8_t* staging = expanded + width * stride + list_bytes;
  strips_.list_lines(width, block_units, lines);

  for_parts({0, all_units}, block_units, [&](Range units) {
    for_parts(strips, width, [&](Range column) {
      strips_.cover(column.first, length(column), 1, units.first, length(units), staging,
                    [&](const Patch& patch, std::int64_t strip, std::int64_t unit) {
                      full_->expand(patch,
                                    expanded + strip * stride + unit * full_->expanded_unit_bytes,
                                    stride);
                    });
      // A missing strip's sums are dropped, but stale bytes could be slow subnormals.
      std::memset(expanded + length(column) * stride, 0, (width - length(column)) * stride);

      const bool wraps = column.last == strips.last;
      const std::int64_t next_unit = !wraps ? units.first : units.last < all_units ? units.last : 0;
      const std::int64_t next_strip = wraps && next_unit != 0 ? strips.first : column.last;
      float* tile_sums = sums + (column.first - strips.first) * length(rows) * kPanelRows;
      PrefetchList prefetch = {strips_.address(next_strip, next_unit), lines.data()};
      for_parts(rows, tile_rows_, [&](Range tile) {
        const std::uint8_t* activations = prepared + tile.first * row_bytes_ +
                                          units.first * length(tile) * full_->activation_unit_bytes;
        kernel_for(length(tile))
            .multiply_expanded(expanded, stride, length(units), activations, tile_sums, prefetch);
        if (prefetch.offsets + tile_prefetches <= &lines.back())
          prefetch.offsets += tile_prefetches;
        tile_sums += width * length(tile) * kPanelRows;
      });
    });
  });
  write_outputs(sums, rows, strips);
}

// The sums lie by column of tiles, then tile, strip and row.
void Job::write_outputs(const float* sums, Range rows, Range strips) const {
  const std::int64_t width = tuning_.tile_strips;
  for_parts(rows, tile_rows_, [&](Range tile) {
    for_parts(strips, width, [&](Range column) {
      const float* from = sums + kPanelRows * ((column.first - strips.first) * length(rows) +
                                               (tile.first - rows.first) * width);
      for (std::int64_t strip = column.first; strip < column.last; ++strip) {
        write_strip(from + (strip - column.first) * length(tile) * kPanelRows, tile, strip);
      }
    });
  });
}

void Job::write_strip(const float* sums, Range rows, std::int64_t strip) const {
  const std::int64_t start = strip * kPanelRows - strips_.skew();
  const std::int64_t first = std::max<std::int64_t>(start, 0);
  const std::int64_t count = std::min<std::int64_t>(start + kPanelRows, matrix_.rows) - first;
  for (std::int64_t row = rows.first; row < rows.last; ++row, sums += kPanelRows) {
    float* to = operands_.y + row * operands_.y_stride + first;
    if (count == kPanelRows) {
      std::memcpy(to, sums, sizeof(float) * kPanelRows);
    } else {
      std::copy_n(sums + (first - start), count, to);
    }
  }
}

}  // namespace qj
