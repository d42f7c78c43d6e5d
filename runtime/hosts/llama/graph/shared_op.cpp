#include "graph/shared_op.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "formats/arithmetic.hpp"
#include "weights/buffer_type.hpp"

namespace quantjit::llama {
namespace {

constexpr std::uint64_t kOneFailure = std::uint64_t{1} << 32;
constexpr std::uint8_t kNever = 0xFF;

}  // namespace

GraphOutcome& this_threads_graph() {
  thread_local GraphOutcome graph;
  return graph;
}

// The work buffer starts with this, which the first worker sets. On the next line, each worker has
// a byte for the meeting before which it failed.
struct SharedOp::Turn::Header {
  std::uint64_t tally;  // of the workers who have finished, and who failed
  GraphOutcome* graph;
  bool meets_at_end;
};

std::size_t SharedOp::Turn::header_bytes(int threads) {
  return qj::kLineBytes + qj::round_up<std::size_t>(threads, qj::kLineBytes);
}

SharedOp::Turn::Turn(Plugin& plugin, const Worker& worker)
    : plugin_(plugin),
      worker_(worker),
      work_(std::span(worker.work, worker.work_size).subspan(header_bytes(worker.count))) {}

SharedOp::Turn::Header& SharedOp::Turn::header() const {
  return *reinterpret_cast<Header*>(worker_.work);
}

// A worker may fail again while a slower one still looks, so it says when it did.
void SharedOp::Turn::meet() {
  if (has_failed_) return;
  const std::span failures(reinterpret_cast<std::uint8_t*>(worker_.work + qj::kLineBytes),
                           worker_.count);
  if (meetings_ == 0 || error_) {
    std::atomic_ref(failures[worker_.index])
        .store(error_ ? meetings_ : kNever, std::memory_order_relaxed);
  }
  plugin_.host.meet(worker_);
  has_failed_ = std::ranges::any_of(failures, [&](std::uint8_t& meeting) {
    return std::atomic_ref(meeting).load(std::memory_order_relaxed) <= meetings_;
  });
  ++meetings_;
}

bool SharedOp::Turn::finds_failure() const {
  const std::uint64_t tally = std::atomic_ref(header().tally) += error_ ? 1 + kOneFailure : 1;
  return tally > kOneFailure && tally % kOneFailure == worker_.count;
}

void SharedOp::Turn::report(const char* what) const {
  if (error_) plugin_.attempt(what, [&] { std::rethrow_exception(error_); });
}

Activations SharedOp::mode_for(const Tensor& op) const {
  return plugin_.host.wants_exact(op) ? Activations::f32 : plugin_.settings.mode;
}

bool SharedOp::work_size(int threads, const Tensor* op, std::size_t& size) {
  size = Turn::header_bytes(threads);
  try {
    size += work_bytes(*op);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the workers meet it again
  }
  if (!is_foreign(op->sources[0])) size = std::max(size, plugin_.host.own_work_size(*op, threads));
  return true;
}

bool SharedOp::hand_over(const Tensor& op, const Worker& worker) const {
  // Nobody may still be reading the work buffer when it is used anew.
  plugin_.host.meet(worker);
  Turn turn(plugin_, worker);
  turn.all([&](auto /*work*/, int ith, int /*nth*/) {
    if (ith == 0) unpack_for(op);
  });
  turn.report("unpack a tensor");
  plugin_.host.meet(worker);
  return !turn.has_failed_;
}

// The rest of the graph still runs, and NaN would stay in the cache for later requests.
void SharedOp::fail(const Tensor& op, GraphOutcome& graph) {
  graph.has_failed = true;
  has_ever_failed_ = true;
  const float filling = graph.is_heard && is_sound(op) ? 0 : NAN;
  std::fill_n(op.at<float>(0, 0), op.counts[0] * op.rows(), filling);
}

bool SharedOp::compute(const Worker* worker, Tensor* op) {
  constexpr const char* kFailing = "compute a node, so the graph fails";
  const bool is_readable = !is_foreign(op->sources[0]);
  Turn turn(plugin_, *worker);
  if (is_readable && plugin_.host.wants_reference(*worker)) {
    turn.has_failed_ = true;
  } else {
    // One more meeting lets ggml take over from a late failure too, but would slow generation.
    if (worker->index == 0) {
      turn.header() = {.graph = &this_threads_graph(),
                       .meets_at_end = is_batch(*op) || has_ever_failed_ || worker->count == 1};
    }
    run(*op, turn);
    if (!turn.has_failed_ && turn.header().meets_at_end) turn.meet();
  }

  if (!turn.has_failed_) {
    if (worker->index == 0) count_served();
    turn.report(kFailing);
    if (turn.finds_failure()) fail(*op, *turn.header().graph);
    return true;
  }
  const bool is_handed_over = is_readable && is_sound(*op) && hand_over(*op, *worker);
  turn.report(is_handed_over ? "serve a node, so ggml computes it" : kFailing);
  if (!is_handed_over && worker->index == 0) fail(*op, this_threads_graph());
  return !is_handed_over;
}

}  // namespace quantjit::llama
