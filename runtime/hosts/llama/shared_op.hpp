// An operation on ggml's threads: they prepare, meet, and then take shares until none is left.
#pragma once

#include <span>

#include "plugin.hpp"

namespace quantjit::llama {

class SharedOp : public TensorTraits {
 public:
  explicit SharedOp(Plugin& plugin) : plugin_(plugin) {}

  bool work_size(int threads, const Tensor* op, std::size_t& size) final;
  bool compute(const Worker* worker, Tensor* op) final;

 protected:
  // One worker's way through the operation.
  class Turn {
   public:
    Turn(Plugin& plugin, const Worker& worker);

    std::span<std::byte> work() const { return work_; }
    // Runs step(workspace, ith, nth), and waits for the other workers.
    template <class Step>
    void all(const Step& step) {
      attempt([&] { step(work_, worker_.index, worker_.count); });
      plugin_.host.meet(worker_);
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
    // Whether this worker is the last to finish, and any has failed.
    bool finds_failure() const;

   private:
    template <class Body>
    void attempt(const Body& body) {
      succeeds_ = succeeds_ && plugin_.attempt("compute a node, so its result is NaN", body);
    }

    Plugin& plugin_;
    const Worker& worker_;
    std::span<std::byte> work_;
    bool succeeds_ = true;
  };

  Activations mode_for(const Tensor& op) const;
  const Context& context() const { return plugin_.context; }

  Plugin& plugin_;

 private:
  virtual std::size_t work_bytes(const Tensor& op, int threads) const = 0;
  // Every worker must call Turn::all equally often, and at least once.
  virtual void run(const Tensor& op, Turn& turn) const = 0;
  virtual void count_served() const = 0;
};

}  // namespace quantjit::llama
