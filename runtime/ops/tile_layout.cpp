#include "runtime/ops/tile_layout.hpp"

#include <array>
#include <cstring>
#include <numeric>

#include "formats/arithmetic.hpp"
#include "formats/reference/interpreter.hpp"
#include "formats/reference/wide_rounding.hpp"
#include "runtime/ops/operation.hpp"
#include "runtime/simd/activation_packer.hpp"

namespace qj {

TileLayout::TileLayout(const Matrix& matrix, Activations mode, const Kernel* kernel)
    : format_(&matrix.format()),
      plan_(kernel != nullptr ? &kernel->plan : nullptr),
      input_order_(matrix.input_order),
      mode_(mode),
      in_(matrix.stored.in),
      units_(matrix.stored.units),
      unit_bytes_(kernel != nullptr ? kernel->activation_unit_bytes : 4 * format_->unit_weights),
      tile_rows_(kernel != nullptr ? kernel->variant.rows : 1) {
  checked_size(units_, unit_bytes_ * tile_rows_, kLineBytes);
  if (is_wide(plan_ != nullptr ? plan_->mode : format_->effective(mode)))
    span_units_ = WideRounding(*format_).span_units;
  row_bytes_ = bytes_of_units(units_);
}

std::int64_t TileLayout::bytes_of_units(std::int64_t units) const {
  return (span_units_ == 1 || plan_ == nullptr ? units : ceil_div(units, span_units_)) *
         unit_bytes_;
}

TileLayout TileLayout::untiled() const {
  TileLayout layout = *this;
  layout.tile_rows_ = 1;
  return layout;
}

std::uint64_t TileLayout::tile_bytes() const {
  if (plan_ == nullptr) return row_bytes();
  return round_up<std::uint64_t>(tile_rows_ * row_bytes(), kLineBytes);
}

std::uint64_t TileLayout::bytes(std::int64_t rows) const {
  return round_up<std::uint64_t>(checked_size(ceil_div(rows, tile_rows_), tile_bytes()),
                                 kLineBytes);
}

// Formats that differ only in their weights' bits take x alike.
std::uint64_t TileLayout::signature() const {
  const bool is_own = plan_ == nullptr || !format_->transform.stages.empty();
  const std::uint64_t common =
      signature_of(is_own ? format_->content_hash : 0, plan_ != nullptr ? plan_->mode : mode_, in_,
                   row_bytes(), input_order_ != nullptr ? input_order_->hash : 0);
  if (plan_ == nullptr) return common;
  const DotPlan& plan = *plan_;
  return signature_of(common, tile_rows_, plan.rotation, plan.winograd, plan.factoring.has_value(),
                      plan.group, plan.stretch, plan.run, plan.offset_span, plan.paired_offsets,
                      plan.planes, plan.words, plan.bias, plan.wide_seeds);
}

void TileLayout::pack_row(const RowKernels& kernels, const InputRows& x, std::int64_t row,
                          std::int64_t rows, std::uint8_t* to) const {
  const std::int64_t within = row % tile_rows_;
  pack_units(kernels, x, static_cast<int>(within),
             static_cast<int>(std::min(tile_rows_, rows - row + within)), {0, units_},
             to + offset(row));
}

void TileLayout::pack(const RowKernels& kernels, const InputRows& x, std::int64_t rows,
                      std::uint8_t* to, Share share) const {
  if (units_ == 0) return;
  const std::int64_t line_units = kLineBytes / std::gcd<std::int64_t>(unit_bytes_, kLineBytes);
  const std::int64_t piece_units = share.count == 1 ? units_ : span_units_ * line_units;
  const std::int64_t tile_pieces = ceil_div(units_, piece_units);
  const Range pieces = share.of(ceil_div(rows, tile_rows_) * tile_pieces);
  for (std::int64_t tile = pieces.first / tile_pieces; tile * tile_pieces < pieces.last; ++tile) {
    const Range units = Range{(pieces.first - tile * tile_pieces) * piece_units,
                              (pieces.last - tile * tile_pieces) * piece_units}
                            .within({0, units_});
    const auto height = static_cast<int>(std::min(tile_rows_, rows - tile * tile_rows_));
    for (int row = 0; row < height; ++row) {
      pack_units(kernels, x.from_row(tile * tile_rows_ + row), row, height, units,
                 to + tile * tile_bytes());
    }
  }
}

void TileLayout::pack_units(const RowKernels& kernels, const InputRows& x, int row, int rows,
                            Range units, std::uint8_t* tile) const {
  const bool widens = x.type != FloatType::f32 || input_order_ != nullptr;
  std::array<float, kLargestUnit> widened;
  const std::int64_t fitting = kLargestUnit / (span_units_ * format_->unit_weights) * span_units_;
  for_parts(units, widens ? fitting : units.size(), [&](Range part) {
    const std::int64_t first = part.first * format_->unit_weights;
    const std::size_t count = std::min(part.size() * format_->unit_weights, in_ - first);
    if (input_order_ != nullptr) {
      for (std::size_t i = 0; i < count; ++i)
        widened[i] = float_at(x.type, x.data, input_order_->inputs[first + i]);
    } else if (widens) {
      kernels.widen(x.type, x.at(0, first), widened.data(), count);
    }
    const std::span values(widens ? widened.data() : reinterpret_cast<const float*>(x.at(0, first)),
                           count);
    std::uint8_t* to = tile + rows * bytes_of_units(part.first);
    if (plan_ != nullptr) return pack_activations(*format_, *plan_, values, row, rows, to);
    prepare_reference(*format_, mode_, values,
                      std::span(reinterpret_cast<float*>(to), part.size() * format_->unit_weights));
  });
}

void TileLayout::gather(const std::uint8_t* from, std::span<const std::int64_t> slots,
                        std::int64_t slots_per_row, std::uint8_t* to) const {
  const std::uint64_t from_step = untiled().tile_bytes();
  for_parts({0, std::ssize(slots)}, tile_rows_, [&](Range tile) {
    for (std::int64_t row = tile.first; row < tile.last; ++row) {
      const std::uint8_t* source = from + slots[row] / slots_per_row * from_step;
      // The rows lie anywhere, so the hardware cannot foresee the next.
      if (row + 1 < std::ssize(slots))
        prefetch(from + slots[row + 1] / slots_per_row * from_step, row_bytes());
      if (plan_ == nullptr) {
        std::memcpy(to, source, row_bytes());
      } else {
        group_packer(plan_->target)
            .copy(*plan_, row_bytes() / plan_->group_bytes(), source,
                  static_cast<int>(row - tile.first), static_cast<int>(tile.size()), to);
      }
    }
    to += tile_bytes();
  });
}

}  // namespace qj
