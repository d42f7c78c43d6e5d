// One product y = x * W^T with its kernels chosen, cut into shares for any number of threads.
#pragma once

#include <cstdint>

#include "dispatch/kernels/table.hpp"
#include "runtime/ops/strips.hpp"
#include "runtime/ops/weights.hpp"
#include "runtime/system/scratch.hpp"

namespace qj {

struct Operands {
  std::uint64_t m = 0;
  const float* x = nullptr;
  std::uint64_t x_stride = 0;
  float* y = nullptr;
  std::uint64_t y_stride = 0;
};

struct Range {
  std::int64_t first;
  std::int64_t last;  // one past
};

// Share `ith` of `nth` of [0, count).
Range share_of(std::int64_t count, std::uint64_t ith, std::uint64_t nth);

class Job {
 public:
  Job(KernelTable& table, const Weights& weights, Activations mode, const Operands& operands);

  const Selection& selection() const { return *selection_; }
  const Tuning& tuning() const { return tuning_; }
  const Matrix& matrix() const { return matrix_; }
  const Operands& operands() const { return operands_; }
  Activations effective_mode() const { return matrix_.format().effective(mode_); }
  // The same job for `count` rows from `first`, which starts a tile.
  Job activation_rows(std::uint64_t first, std::uint64_t count) const;

  std::uint64_t prepared_bytes() const;
  // Equal for jobs that can share prepared activations.
  std::uint64_t prepared_signature() const;
  void prepare(std::uint8_t* prepared, std::uint64_t ith, std::uint64_t nth) const;
  void compute(const std::uint8_t* prepared, ScratchPool& scratch, std::uint64_t ith,
               std::uint64_t nth) const;

 private:
  const Kernel& kernel_for(std::int64_t rows) const { return rows == tile_rows_ ? *full_ : *last_; }
  void interpret(const std::uint8_t* prepared, Range rows) const;
  void compute_direct(const std::uint8_t* prepared, ScratchPool& scratch, Range strips) const;
  void compute_batched(const std::uint8_t* prepared, ScratchPool& scratch, Range rows,
                       Range strips) const;
  void write_outputs(const float* sums, Range rows, Range strips) const;
  void write_strip(const float* sums, Range rows, std::int64_t strip) const;

  const Matrix& matrix_;
  Strips strips_;
  Activations mode_;
  Operands operands_;
  Tuning tuning_;
  const Selection* selection_;
  // For whole tiles, and for a shorter last one. Null if the interpreter serves.
  const Kernel* full_ = nullptr;
  const Kernel* last_ = nullptr;
  std::int64_t tile_rows_;
  std::uint64_t row_bytes_;  // prepared
};

}  // namespace qj
