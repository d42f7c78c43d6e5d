// MUL_MAT and MUL_MAT_ID as calls of the library. Several matrices are a mixture of experts to it,
// whether ids choose among them or each serves its run of the batch.
#pragma once

#include "graph/shared_op.hpp"

namespace quantjit::llama {

class Product : public SharedOp {
 public:
  using SharedOp::SharedOp;

 private:
  Activations product_mode(const Tensor& op) const;
  const AnyWeights& weights_of(const Tensor& op) const;
  std::size_t work_bytes(const Tensor& op) const override;
  void run(const Tensor& op, Turn& turn) const override;
  void count_served() const override { plugin_.report.count_product(); }
  bool is_batch(const Tensor& op) const override;
  bool is_sound(const Tensor& op) const override;
};

}  // namespace quantjit::llama
