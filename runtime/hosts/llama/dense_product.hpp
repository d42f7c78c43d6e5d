// MUL_MAT with one matrix. The threads share the prepared activations.
#pragma once

#include "product.hpp"

namespace quantjit::llama {

class DenseProduct : public Product {
 public:
  using Product::Product;

  // Whether it has one matrix, and evenly spaced rows of activations.
  static bool fits(const Tensor& op);

 private:
  Matmul call_for(const Tensor& op) const;
  std::size_t work_bytes(const Tensor& op, int threads) const override;
  void prepare(const Tensor& op, const Worker& worker) const override;
  bool compute_item(const Tensor& op, const Worker& worker, int item) const override;
};

}  // namespace quantjit::llama
