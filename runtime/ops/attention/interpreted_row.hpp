#pragma once

#include "runtime/ops/attention/partial.hpp"

namespace qj {

// Attends without kernels. The result points at `sums`, which is as long as a row of V.
Partial interpret_row(const AttentionCall& call, std::int64_t sequence, std::int64_t cache_head,
                      std::int64_t row, Range positions, std::span<float> sums);

}  // namespace qj
