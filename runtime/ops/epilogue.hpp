// The only way out for the sums of a kernel:
//
//   y = [y +] gating(sum + bias) * factor
#pragma once

#include <cstdint>

#include "formats/range.hpp"
#include "runtime/ops/float_rows.hpp"
#include "runtime/ops/gating.hpp"

namespace qj {

// For one block of rows, which count from 0. Its arrays begin at the first of `outputs`.
struct Epilogue {
  Range outputs;  // any others are dropped
  OutputRows y;
  const std::int64_t* y_rows = nullptr;  // where each row goes, unless they follow each other
  const float* bias = nullptr;
  Gating gating = Gating::none;
  const float* factors = nullptr;  // for each row, one for each output
  bool accumulate = false;

  // `sums` holds 16 outputs from `first_output` on, for each of `rows`.
  void write(const float* sums, Range rows, std::int64_t first_output) const;
};

}  // namespace qj
