// How rows of x lie once they are prepared: in tiles of a kernel's height, whose rows interleave as
// its DotPlan says. For the interpreter they are plain rows of floats.
#pragma once

#include <cstdint>
#include <span>

#include "dispatch/kernels/kernel.hpp"
#include "formats/range.hpp"
#include "runtime/simd/row_kernels.hpp"

namespace qj {

class TileLayout {
 public:
  TileLayout() = default;
  // `kernel` is null for the interpreter.
  TileLayout(const Matrix& matrix, Activations mode, const Kernel* kernel);
  // The same with one row in a tile, from which any tile can be gathered.
  TileLayout untiled() const;

  // Of one row, up to a unit at which x can be cut.
  std::int64_t bytes_of_units(std::int64_t units) const;
  std::int64_t row_bytes() const { return row_bytes_; }
  // Of a row that starts a tile.
  std::uint64_t offset(std::int64_t row) const { return row / tile_rows_ * tile_bytes(); }
  std::uint64_t bytes(std::int64_t rows) const;
  // Equal for equal layouts.
  std::uint64_t signature() const;

  // Each share writes one stretch of whole cache lines, so even a single row can be shared.
  void pack(const RowKernels& kernels, const InputRows& x, std::int64_t rows, std::uint8_t* to,
            Share share) const;
  // The first row of x, as row `row` of `rows`.
  void pack_row(const RowKernels& kernels, const InputRows& x, std::int64_t row, std::int64_t rows,
                std::uint8_t* to) const;
  // Row i becomes row slots[i] / slots_per_row of `from`, which has the untiled layout.
  void gather(const std::uint8_t* from, std::span<const std::int64_t> slots,
              std::int64_t slots_per_row, std::uint8_t* to) const;

 private:
  std::uint64_t tile_bytes() const;
  void pack_units(const RowKernels& kernels, const InputRows& x, int row, int rows, Range units,
                  std::uint8_t* tile) const;

  const Format* format_ = nullptr;
  const DotPlan* plan_ = nullptr;
  const InputOrder* input_order_ = nullptr;
  Activations mode_ = Activations::f32;
  std::int64_t in_ = 0;
  std::int64_t units_ = 0;
  std::int64_t unit_bytes_ = 0;
  std::int64_t span_units_ = 1;  // that are rounded together
  std::int64_t row_bytes_ = 0;
  std::int64_t tile_rows_ = 1;
};

}  // namespace qj
