// What the plug-in computes of foreign tensors, beside products.
#pragma once

#include "graph/shared_op.hpp"

namespace quantjit::llama {

// GET_ROWS, as for token embeddings.
class ForeignRows : public SharedOp {
 public:
  using SharedOp::SharedOp;

 private:
  std::size_t work_bytes(const Tensor& /*op*/) const override { return 0; }
  void run(const Tensor& op, Turn& turn) const override;
};

// Keeps any other operation from ggml, in a graph that was not checked before it ran.
class Unreadable : public TensorTraits {
 public:
  explicit Unreadable(Plugin& plugin) : plugin_(plugin) {}

  bool work_size(int /*threads*/, const Tensor* /*op*/, std::size_t& /*size*/) override {
    return true;
  }
  bool compute(const Worker* worker, Tensor* op) override;

 private:
  Plugin& plugin_;
};

}  // namespace quantjit::llama
