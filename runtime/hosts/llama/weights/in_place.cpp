#include "weights/in_place.hpp"

#include <algorithm>

#include "abi/type_table.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {
namespace {

// A cache is multiplied through views too, but is no weight.
bool is_weight(const Host& host, const Tensor& tensor) {
  const Tensor& stored = tensor.stored();
  return stored.is_leaf() && stored.buffer != nullptr && host.is_ordinary(stored.buffer) &&
         (tensor.viewed == nullptr || host.holds_weights(stored.buffer));
}

}  // namespace

bool serves_in_place(Plugin& plugin, const Tensor& op) {
  if (!plugin.host.is_product(op)) return false;
  const Tensor& weights = *op.sources[0];
  if (is_foreign(&weights) || !is_weight(plugin.host, weights) ||
      weights.counts[0] * op.counts[0] * op.rows() == 0)
    return false;
  const TypeMap::Match& match = plugin.types.match(weights);
  const std::int64_t matrices = std::min(weights.counts[2] * weights.counts[3], op.rows());
  return match.format && weights.is_contiguous(match.block_weights) &&
         op.rows() >= matrices * match.break_even.rows;
}

}  // namespace quantjit::llama
