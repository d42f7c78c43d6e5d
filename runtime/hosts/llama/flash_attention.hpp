// FLASH_ATTN_EXT, wherever its cache lies.
#pragma once

#include "shared_op.hpp"

namespace quantjit::llama {

class FlashAttention : public SharedOp {
 public:
  using SharedOp::SharedOp;

  // Whether the library computes just what the node specifies. If not, it says why, once.
  bool takes(const Tensor& op);

 private:
  std::size_t work_bytes(const Tensor& op, int threads) const override;
  void run(const Tensor& op, Turn& turn) const override;
  void count_served() const override { plugin_.report.count_attention(); }
};

}  // namespace quantjit::llama
