#include "product.hpp"

#include <algorithm>
#include <cmath>

namespace quantjit::llama {
namespace {

constexpr std::int64_t kItemMultiplications = 1 << 22;
constexpr std::int64_t kItemsPerThread = 4;

}  // namespace

std::int64_t Product::wanted_items(const Tensor& op, int threads) {
  if (threads == 1) return 1;
  const std::int64_t multiplications = op.sources[0]->counts[0] * op.counts[0] * op.rows();
  return threads * std::clamp(multiplications / threads / kItemMultiplications, std::int64_t{1},
                              kItemsPerThread);
}

Activations Product::mode_for(const Tensor& op) const {
  return plugin_.host.wants_exact(op) ? Activations::f32 : plugin_.mode;
}

bool Product::work_size(int threads, const Tensor* op, std::size_t& size) {
  size = 0;
  plugin_.attempt("plan a product", [&] { size = work_bytes(*op, threads); });
  return true;
}

bool Product::compute(const Worker* worker, Tensor* op) {
  if (worker->index == 0) plugin_.report.count_served();
  constexpr const char* kTask = "compute a product, so its result is NaN";
  bool done = plugin_.attempt(kTask, [&] { prepare(*op, *worker); });
  plugin_.host.meet(*worker);
  done = done && plugin_.attempt(kTask, [&] {
    for (int item = worker->index; compute_item(*op, *worker, item);)
      item = plugin_.host.take_item(*worker);
  });
  // ggml cannot be told of a failure. Its products are contiguous.
  if (!done) std::fill_n(op->at<float>(0, 0), op->counts[0] * op->rows(), NAN);
  return true;
}

}  // namespace quantjit::llama
