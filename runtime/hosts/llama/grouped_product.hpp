// MUL_MAT_ID, and MUL_MAT with several matrices or scattered rows. Rows of activations are grouped
// by their matrix, so each expert is read once for all its tokens.
#pragma once

#include "product.hpp"

namespace quantjit::llama {

class GroupedProduct : public Product {
 public:
  using Product::Product;

 private:
  std::size_t work_bytes(const Tensor& op, int threads) const override;
  void prepare(const Tensor& op, const Worker& worker) const override;
  bool compute_item(const Tensor& op, const Worker& worker, int item) const override;
};

}  // namespace quantjit::llama
