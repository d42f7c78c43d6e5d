#include "shared_op.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

namespace quantjit::llama {
namespace {

// The work buffer starts with a line that counts the workers who have finished, and who failed.
constexpr std::size_t kTallyBytes = 64;
constexpr std::uint64_t kOneFailure = std::uint64_t{1} << 32;

std::atomic_ref<std::uint64_t> tally_of(const Worker& worker) {
  return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(worker.work));
}

}  // namespace

SharedOp::Turn::Turn(Plugin& plugin, const Worker& worker)
    : plugin_(plugin),
      worker_(worker),
      work_(worker.work + kTallyBytes, worker.work_size - kTallyBytes) {
  if (worker.index == 0) tally_of(worker).store(0, std::memory_order_relaxed);
}

bool SharedOp::Turn::finds_failure() const {
  const std::uint64_t tally = tally_of(worker_) += succeeds_ ? 1 : 1 + kOneFailure;
  return tally > kOneFailure && tally % kOneFailure == worker_.count;
}

Activations SharedOp::mode_for(const Tensor& op) const {
  return plugin_.host.wants_exact(op) ? Activations::f32 : plugin_.settings.mode;
}

bool SharedOp::work_size(int threads, const Tensor* op, std::size_t& size) {
  size = kTallyBytes;
  plugin_.attempt("plan a node", [&] { size += work_bytes(*op, threads); });
  return true;
}

bool SharedOp::compute(const Worker* worker, Tensor* op) {
  if (worker->index == 0) count_served();
  Turn turn(plugin_, *worker);
  run(*op, turn);
  // ggml cannot be told of a failure. Its results are contiguous.
  if (turn.finds_failure()) std::fill_n(op->at<float>(0, 0), op->counts[0] * op->rows(), NAN);
  return true;
}

}  // namespace quantjit::llama
