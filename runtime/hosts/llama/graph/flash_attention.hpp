// FLASH_ATTN_EXT, wherever its cache lies.
#pragma once

#include "graph/shared_op.hpp"

namespace quantjit::llama {

class FlashAttention : public SharedOp {
 public:
  using SharedOp::SharedOp;

  // For any node. It says so, once, if it sees attention in another form.
  bool takes(const Tensor& op);

 private:
  std::size_t work_bytes(const Tensor& op) const override;
  void run(const Tensor& op, Turn& turn) const override;
  void count_served() const override { plugin_.report.count_attention(); }
  bool is_batch(const Tensor& op) const override { return op.counts[2] * op.counts[3] > 1; }

  std::atomic<bool> has_advised_ = false;
};

}  // namespace quantjit::llama
