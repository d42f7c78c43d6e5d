#include "foreign/operations.hpp"

#include <cstring>

#include "foreign/tensors.hpp"
#include "formats/range.hpp"

namespace quantjit::llama {

void ForeignRows::run(const Tensor& op, Turn& turn) const {
  const Tensor& table = *op.sources[0];
  const Tensor& ids = *op.sources[1];
  turn.all([&](std::span<std::byte> /*work*/, std::uint64_t ith, std::uint64_t nth) {
    const AnyWeights& weights = foreign_weights(plugin_.host, table);
    const qj::Range own = qj::Share{ith, nth}.of(op.rows());
    for (std::int64_t row = own.first; row < own.last; ++row) {
      const auto [i1, i2, i3] = op.place_of(row);
      weights.expert(i3 * table.counts[2] + i2)
          .rows(*ids.at<std::int32_t>(i1, i2, i3), 1)
          .dequantize({op.at<float>(0, i1, i2, i3), static_cast<std::size_t>(op.counts[0])});
    }
  });
}

bool Unreadable::compute(const Worker* worker, Tensor* op) {
  if (worker->index != 0) return true;
  this_threads_graph().has_failed = true;
  plugin_.attempt("compute a node, so the graph fails", [&] {
    // All ones are a NaN in every type of floats.
    if (op->viewed == nullptr) std::memset(op->data, 0xFF, plugin_.host.bytes_of(*op));
    throw std::runtime_error(describe_unreadable(plugin_.host, *op));
  });
  return true;
}

}  // namespace quantjit::llama
