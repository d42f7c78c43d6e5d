#include "dense_product.hpp"

namespace quantjit::llama {
namespace {

// Floats from each row to the next; 0 if that varies, or if rows overlap.
std::uint64_t row_stride(const Tensor& tensor) {
  const std::size_t dense = sizeof(float) * tensor.counts[0];
  std::size_t step = dense;
  std::int64_t rows = 1;
  for (int axis = 1; axis < 4; rows *= tensor.counts[axis++]) {
    if (tensor.counts[axis] == 1) continue;
    if (rows == 1) step = tensor.steps[axis];
    if (tensor.steps[axis] != step * rows) return 0;
  }
  return step >= dense && step % sizeof(float) == 0 ? step / sizeof(float) : 0;
}

std::span<float> floats_of(const Tensor& tensor) {
  return {tensor.at<float>(0, 0), row_stride(tensor) * tensor.rows()};
}

}  // namespace

bool DenseProduct::fits(const Tensor& op) {
  const Tensor& weights = *op.sources[0];
  return weights.rows() == weights.counts[1] && row_stride(*op.sources[1]) != 0 &&
         row_stride(op) != 0;
}

Matmul DenseProduct::call_for(const Tensor& op) const {
  const Tensor& x = *op.sources[1];
  return {static_cast<std::uint64_t>(x.rows()),
          floats_of(x),
          row_stride(x),
          weight_of(*op.sources[0])->matrix(0),
          floats_of(op),
          row_stride(op),
          mode_for(op)};
}

std::size_t DenseProduct::work_bytes(const Tensor& op, int /*threads*/) const {
  return context().workspace_size(call_for(op));
}

void DenseProduct::prepare(const Tensor& op, const Worker& worker) const {
  context().prepare(call_for(op), {worker.work, worker.work_size}, worker.index, worker.count);
}

bool DenseProduct::compute_item(const Tensor& op, const Worker& worker, int item) const {
  const std::int64_t items = wanted_items(op, worker.count);
  if (item >= items) return false;
  context().compute(call_for(op), {worker.work, worker.work_size}, item, items);
  return true;
}

}  // namespace quantjit::llama
