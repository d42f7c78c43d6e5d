// An operation on ggml's threads: they prepare, meet, and then take shares until none is left.
// If any of them cannot, they all leave the node to ggml, or else the graph fails.
#pragma once

#include <exception>
#include <span>

#include "plugin.hpp"

namespace quantjit::llama {

// A node cannot tell ggml of a failure, so the hook around ggml_graph_compute does.
struct GraphOutcome {
  bool is_heard = false;  // whether that hook is running
  std::atomic<bool> has_failed = false;
};
// The thread that asks for a graph also plans it, and is its first worker.
GraphOutcome& this_threads_graph();

class SharedOp : public TensorTraits {
 public:
  explicit SharedOp(Plugin& plugin) : plugin_(plugin) {}

  bool work_size(int threads, const Tensor* op, std::size_t& size) final;
  bool compute(const Worker* worker, Tensor* op) final;

 protected:
  // One worker's way through the operation. Once a step has failed for any, the rest are skipped.
  class Turn {
   public:
    Turn(Plugin& plugin, const Worker& worker);
    static std::size_t header_bytes(int threads);

    std::span<std::byte> work() const { return work_; }
    // Runs step(workspace, ith, nth), and waits for the other workers.
    template <class Step>
    void all(const Step& step) {
      attempt([&] { step(work_, worker_.index, worker_.count); });
      meet();
    }
    // Runs step(workspace, ith, nth) for this worker's part of count(threads) shares.
    template <class Count, class Step>
    void take_shares(const Count& count, const Step& step) {
      attempt([&] {
        const int nodes = static_cast<int>(plugin_.nodes.size());
        if (nodes > 1)
          return step(work_, share_of_thread(worker_.index, worker_.count, nodes), worker_.count);
        const std::uint64_t shares = count(worker_.count);
        for (std::uint64_t share = worker_.index; share < shares;) {
          step(work_, share, shares);
          share = shares > worker_.count ? plugin_.host.take_item(worker_) : shares;
        }
      });
    }

   private:
    friend class SharedOp;
    struct Header;

    template <class Body>
    void attempt(const Body& body) {
      try {
        if (!has_failed_) body();
      } catch (...) {
        error_ = std::current_exception();
      }
    }
    // Waits for the others, and learns whether any has failed.
    void meet();
    // Whether this worker is the last to finish, and any has failed.
    bool finds_failure() const;
    void report(const char* what) const;
    Header& header() const;

    Plugin& plugin_;
    const Worker& worker_;
    std::span<std::byte> work_;
    std::exception_ptr error_;  // this worker's
    bool has_failed_ = false;   // as all workers knew when they last met
    std::uint8_t meetings_ = 0;
  };

  Activations mode_for(const Tensor& op) const;
  const Context& context() const { return plugin_.context; }

  Plugin& plugin_;

 private:
  virtual std::size_t work_bytes(const Tensor& op) const = 0;
  // Every worker must call Turn::all equally often, and at least once.
  virtual void run(const Tensor& op, Turn& turn) const = 0;
  virtual void count_served() const {}
  virtual bool is_batch(const Tensor& /*op*/) const { return false; }
  // Whether the node has an answer at all.
  virtual bool is_sound(const Tensor& /*op*/) const { return true; }

  // All workers call it. Returns whether ggml can compute the node now.
  bool hand_over(const Tensor& op, const Worker& worker) const;
  void fail(const Tensor& op, GraphOutcome& graph);

  std::atomic<bool> has_ever_failed_ = false;
};

}  // namespace quantjit::llama
