#include "runtime/ops/attention/partial.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace qj {

void finish_row(const AttentionCall& call, const Query& query, std::span<const Partial> bands) {
  const float sink = call.sinks != nullptr ? call.sinks[query.head] : -INFINITY;
  float largest = std::max(-FLT_MAX, sink);
  for (const Partial& band : bands) largest = std::max(largest, band.largest);
  const auto against_largest = [&](float score) -> double {
    return score == largest ? 1 : score == -INFINITY ? 0 : std::exp(double{score} - largest);
  };
  double total = against_largest(sink);
  for (const Partial& band : bands) total += band.weight * against_largest(band.largest);

  const std::span y = call.y_of(query);
  bool is_empty = true;
  for (const Partial& band : bands) {
    if (band.weight == 0) continue;
    const double exact = against_largest(band.largest) / total;
    const float share = exact < kLeastWeight ? 0 : static_cast<float>(exact * band.divisor);
    if (std::exchange(is_empty, false)) {
      call.row_kernels->apply({Function::affine, share}, band.sums, y.data(), std::ssize(y));
    } else {
      for (std::size_t i = 0; i < y.size(); ++i) y[i] += share * band.sums[i];
    }
  }
  if (is_empty) std::ranges::fill(y, 0.0F);
  // The transform is linear, so it is applied once, and never to the cache.
  (*call.values.format)->transform.decode(y);
}

}  // namespace qj
