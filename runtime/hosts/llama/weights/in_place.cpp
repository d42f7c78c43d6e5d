#include "weights/in_place.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "abi/type_table.hpp"
#include "weights/weight.hpp"

namespace quantjit::llama {
namespace {

// Several times the matrices of the largest models. An RPC server meets ever new ones.
constexpr std::size_t kMostViews = 8192;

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

// Making a view would take every thread to the format's shared count of owners, at every node. A
// view owns no bytes, so one that outlives its model does no harm.
const AnyWeights& view_in_place(Plugin& plugin, const Tensor& weights) {
  using Key = std::tuple<const std::byte*, int, decltype(weights.counts)>;
  thread_local std::map<Key, AnyWeights> views;
  const Key key = {weights.data, weights.type, weights.counts};
  if (const auto found = views.find(key); found != views.end()) return found->second;
  if (views.size() == kMostViews) views.clear();
  const Format& format = *plugin.types.match(weights).format;
  return views.emplace(key, view_of(format, Order::row_major, shape_of(weights), weights.data))
      .first->second;
}

}  // namespace quantjit::llama
