#include "row_lookup.hpp"

#include <algorithm>
#include <cmath>

#include "weight.hpp"

namespace quantjit::llama {

bool RowLookup::work_size(int /*threads*/, const Tensor* /*op*/, std::size_t& size) {
  size = 0;
  return true;
}

bool RowLookup::compute(const Worker* worker, Tensor* op) {
  const Tensor& table = *op->sources[0];
  for (std::int64_t row = worker->index; row < op->rows(); row += worker->count) {
    const std::int64_t i1 = row % op->counts[1];
    const std::int64_t i2 = row / op->counts[1] % op->counts[2];
    const std::int64_t i3 = row / op->counts[1] / op->counts[2];
    const std::span values(op->at<float>(0, i1, i2, i3), op->counts[0]);
    const std::int32_t id = *op->sources[1]->at<std::int32_t>(i1, i2, i3);
    const bool done = plugin_.attempt("look up a row, so it is NaN", [&] {
      weight_of(table)->served().expert(i3 * table.counts[2] + i2).rows(id, 1).dequantize(values);
    });
    if (!done) std::ranges::fill(values, NAN);
  }
  return true;
}

}  // namespace quantjit::llama
