#include "runtime/ops/attention/interpreted_row.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "formats/reference/interpreter.hpp"
#include "runtime/ops/attention/visibility.hpp"

namespace qj {
namespace {

Matrix matrix_of(const CacheView& cache, std::int64_t sequence, std::int64_t head) {
  return {Geometry(**cache.format, Order::row_major, cache.positions, cache.width,
                   cache.position_stride),
          cache.rows_of(sequence, head).first};
}

}  // namespace

Partial interpret_row(const AttentionCall& call, std::int64_t sequence, std::int64_t cache_head,
                      std::int64_t row, Range positions, std::span<float> sums) {
  const Matrix key_rows = matrix_of(call.keys, sequence, cache_head);
  const Matrix value_rows = matrix_of(call.values, sequence, cache_head);
  Interpreter keys(key_rows, call.mode);
  Interpreter values(value_rows);
  std::vector<float> q(key_rows.stored.units * key_rows.format().unit_weights);
  prepare_reference(key_rows.format(), call.mode, call.q_of(call.query(sequence, cache_head, row)),
                    q);

  const Visibility visibility(call, sequence);
  float largest = -FLT_MAX;
  double weight = 0;
  std::vector<double> totals(value_rows.stored.units * value_rows.format().unit_weights);
  for (std::int64_t position = positions.first; position < positions.last; ++position) {
    float bias = 0;
    visibility.write_biases(cache_head, {row, row + 1}, {position, position + 1}, &bias);
    if (bias == -INFINITY) continue;
    const std::int64_t stored = call.cache_row(sequence, position);
    float score = 0;
    keys.multiply_row(stored, q.data(), 1, &score, 1);
    score *= call.scale;
    if (call.softcap != 0) score = call.softcap * std::tanh(score / call.softcap);
    score += bias;

    const float before = std::exchange(largest, std::max(largest, score));
    const double factor = std::exp(double{before} - largest);
    const double own = std::exp(double{score} - largest);
    weight = weight * factor + own;
    auto total = totals.begin();
    for (std::uint64_t unit = 0; unit < value_rows.stored.units; ++unit) {
      for (const float value : values.stored_values(stored, unit)) {
        *total = *total * factor + own * value;
        ++total;
      }
    }
  }
  const bool overflows =
      std::ranges::any_of(totals, [](double total) { return std::abs(total) > FLT_MAX; });
  const float divisor = overflows ? kHeadroom : 1;
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = static_cast<float>(totals[i] / divisor);
  return {largest, static_cast<float>(weight), sums.data(), divisor};
}

}  // namespace qj
