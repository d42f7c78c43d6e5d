// MUL_MAT and MUL_MAT_ID as products of the library. Several matrices are a mixture of experts to
// it, whether ids choose among them or each serves its run of the batch.
#pragma once

#include "graph/builder.hpp"

namespace quantjit::llama {

// A gated linear unit, as qj_matmul has it.
struct Glu {
  // Nothing for any other node.
  static std::optional<Glu> of(std::string_view name, const Tensor& op);

  Gating gating = Gating::none;
  bool is_swapped = false;  // of a merged source, the second half is the gate
  float limit = 0;
  float shift = 0;
  float slope = 0;
};

// The nodes that make one product. A gate may be the product itself, whose rows are then halved.
struct ProductParts {
  const Tensor* product;
  const Tensor* result;
  const Tensor* bias = nullptr;
  const Tensor* gate = nullptr;
  const Tensor* gate_bias = nullptr;
  Glu glu{};
  std::vector<const Tensor*> factors;  // if there are any, each token's experts are summed
};

void add_product(Builder& to, const ProductParts& parts);

}  // namespace quantjit::llama
