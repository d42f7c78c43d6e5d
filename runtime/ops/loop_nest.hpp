// The loops around the kernels, for one block of prepared rows and one matrix.
//
//   direct    for strips that lie far apart, side by side: multiply all units; write them
//
//   batched   for each block of strips                 whose sums stay in L2
//               for each block of units                whose activations stay in L2
//                 for each column, as wide as a tile   which is expanded into L1
//                   for each tile of rows              whose sums stay in registers
//               write the block
#pragma once

#include <cstdint>

#include "dispatch/kernels/kernel_set.hpp"
#include "runtime/ops/epilogue.hpp"
#include "runtime/ops/strips.hpp"
#include "runtime/ops/tile_layout.hpp"

namespace qj {

class LoopNest {
 public:
  // The parts of its scratch memory, by size or by address.
  template <class T>
  struct Scratch {
    T sums;
    T expanded;  // a column, for a batched kernel; in w8a8, then a strip of floats
    T lines;     // that such a kernel prefetches
    T staging;   // for Strips::cover
  };

  // For `rows` rows, from the start of a tile, of a batch of `batch`.
  LoopNest(const KernelSet& kernels, const Matrix& matrix, std::int64_t batch, std::int64_t rows);

  const TileLayout& layout() const { return layout_; }
  Scratch<std::uint64_t> scratch_sizes() const;
  std::uint64_t scratch_bytes() const;
  // Computes the outputs that the epilogue takes.
  void run(const std::uint8_t* x, std::uint8_t* scratch, const Epilogue& epilogue) const;
  void run(const std::uint8_t* x, const Scratch<std::uint8_t*>& scratch,
           const Epilogue& epilogue) const;

 private:
  struct Pass {
    const std::uint8_t* x;
    const Scratch<std::uint8_t*>& scratch;
    const Epilogue& epilogue;
  };

  std::int64_t block_strips() const;
  std::int64_t sum_bytes() const;
  std::int64_t expanded_strip_bytes() const;
  std::int64_t tile_prefetches() const { return block_units_ * kernel_->unit_prefetches; }
  std::int64_t listed_lines() const;

  void interpret(const Pass& pass, Range strips) const;
  void run_direct(const Pass& pass, Range strips) const;
  void expand(const Pass& pass, Range column, Range units) const;
  void run_batched(const Pass& pass, Range strips) const;
  void write_block(const Pass& pass, Range strips) const;

  const KernelSet& kernels_;
  const Tuning& tuning_;
  const Kernel* kernel_;  // for whole tiles; null if the interpreter serves
  const Matrix& matrix_;
  Strips strips_;
  TileLayout layout_;
  std::int64_t rows_;
  std::int64_t block_units_ = 0;  // 0 unless the kernel is batched
};

}  // namespace qj
