// The only way out for the sums of a kernel:
//
//   y = [y +] function(sum + bias) * factor
#pragma once

#include <cstdint>
#include <span>

#include "formats/range.hpp"
#include "runtime/simd/row_kernels.hpp"

namespace qj {

// For one block of rows, which count from 0. Its arrays begin at the first of `outputs`.
struct Epilogue {
  const RowKernels& kernels;
  Range outputs;  // any others are dropped
  OutputRows y;
  const std::int64_t* y_rows = nullptr;  // where each row goes, unless they follow each other
  const float* bias = nullptr;
  std::span<const Function> functions;  // in turn
  const float* factors = nullptr;       // for each row, one for each output
  // If not null, one for each of y_rows, of which every `summed` share a row of y.
  const float* row_factors = nullptr;
  std::int64_t summed = 1;
  bool accumulate = false;
  std::int64_t row_count = 0;  // that are worth prefetching

  // `sums` are the first row's, and each further row's lie 16 floats on.
  void write(StripSums sums, std::int64_t strips, Range rows, std::int64_t first_output) const;

 private:
  std::byte* place_of(std::int64_t row, std::int64_t column) const;
  void finish(float* values, std::int64_t count, std::int64_t row, std::int64_t column,
              std::byte* to) const;
};

}  // namespace qj
