#include "runtime/ops/attention/scorer.hpp"

#include <algorithm>
#include <cstring>

#include "formats/arithmetic.hpp"
#include "runtime/simd/activation_packer.hpp"

namespace qj {

Scorer::Scorer(const AttentionCall& call, const AttentionKernels& kernels)
    : call_(call),
      kernels_(*kernels.scores),
      kernel_(*kernels_.for_batch(call.rows())),
      along_rows_(kernels.score),
      tile_(kernels.tile),
      in_place_(**call.keys.format, Order::row_major, tile_, call.keys.width,
                call.keys.position_stride),
      staged_(**call.keys.format, Order::row_major, tile_, call.keys.width,
              CacheTile::staged_row_bytes(call.keys)),
      units_(static_cast<std::int64_t>(in_place_.units)) {
  if (is_batched())
    block_units_ = ceil_div(units_, ceil_div<std::int64_t>(units_, kernels_.tuning().block_units));
}

void Scorer::pack(std::int64_t sequence, std::int64_t cache_head, Range rows,
                  std::uint8_t* packed) const {
  if (along_rows_ != nullptr) {
    for (std::int64_t row = rows.first; row < rows.last; ++row, packed += packed_row_bytes()) {
      const std::span padded(reinterpret_cast<float*>(packed), packed_row_bytes() / 4);
      call_.rotate_query(call_.query(sequence, cache_head, row), padded);
    }
    return;
  }
  for_parts(rows, group_rows(), [&](Range group) {
    for (std::int64_t row = group.first; row < group.last; ++row) {
      pack_activations(**call_.keys.format, kernel_.plan,
                       call_.q_of(call_.query(sequence, cache_head, row)),
                       static_cast<int>(row - group.first), static_cast<int>(group.size()),
                       packed + (group.first - rows.first) * packed_row_bytes());
    }
  });
}

std::uint64_t Scorer::scratch_bytes() const {
  return expanded_bytes() + 8 * listed_lines() + staged_.padded_size;
}

void Scorer::start(std::uint8_t* scratch) {
  expanded_ = scratch;
  no_lines_ = reinterpret_cast<std::int64_t*>(scratch + expanded_bytes());
  staging_ = scratch + expanded_bytes() + 8 * listed_lines();
  std::fill_n(no_lines_, listed_lines(), 0);
}

void Scorer::add_scores(const CacheTile& tile, const Lookahead& lookahead, std::int64_t cache_head,
                        const std::uint8_t* packed, std::int64_t rows, float* scores) const {
  const StoredRows keys = tile.in_strips(call_.keys, cache_head, along_rows_ == nullptr, staging_);
  const Range strips = tile.strips();
  if (along_rows_ != nullptr) {
    return along_rows_->score(strips.size(), keys, reinterpret_cast<const float*>(packed),
                              scores + strips.first * rows * kPanelRows,
                              lookahead.at(tile.next_row(), cache_head));
  }
  Patch patch = {.geometry = keys.first == staging_ ? &staged_ : &in_place_,
                 .data = keys.first,
                 .units = units_};
  if (is_batched()) return add_batched(patch, strips, packed, rows, scores);
  const std::uintptr_t ahead =
      lookahead.for_product(tile.next_row(), cache_head, kernel_.stream_rows);
  for (std::int64_t strip = strips.first; strip < strips.last; ++strip) {
    patch.first_row = (strip - strips.first) * kPanelRows;
    patch.ahead = ahead + strip * kPanelRows * call_.keys.position_stride;
    kernel_.multiply(patch, packed, scores + strip * rows * kPanelRows, 0);
  }
}

void Scorer::add_batched(Patch patch, Range strips, const std::uint8_t* packed, std::int64_t rows,
                         float* scores) const {
  const std::int64_t width = kernel_.variant.tile_strips;
  const std::int64_t stride = expanded_strip_bytes();
  // The mix prefetches instead.
  const PrefetchList nothing = {reinterpret_cast<std::uintptr_t>(expanded_), no_lines_};
  for (std::int64_t first = strips.first / width * width; first < strips.last; first += width) {
    const Range column = strips.within({first, first + width});
    patch.first_row = (column.first - strips.first) * kPanelRows;
    patch.strips = column.size();
    for_parts({0, units_}, block_units_, [&](Range units) {
      patch.first_unit = units.first;
      patch.units = units.size();
      // Nobody sees a missing strip, but stale bytes could be slow subnormals.
      if (column.size() != width) std::memset(expanded_, 0, expanded_bytes());
      kernel_.expand(patch, expanded_ + (column.first - first) * stride, stride);
      for_parts({0, rows}, group_rows(), [&](Range group) {
        kernels_.for_tile(group.size())
            ->multiply_expanded(expanded_, stride, units.size(),
                                packed + group.first * packed_row_bytes() +
                                    units.first * group.size() * kernel_.activation_unit_bytes,
                                scores + group.first * tile_ + first * group.size() * kPanelRows,
                                nothing);
      });
    });
  }
}

}  // namespace qj
