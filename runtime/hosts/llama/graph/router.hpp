// What ggml asks of the plug-in: whether it takes a weight, and who computes an operation.
#pragma once

#include "foreign/operations.hpp"
#include "graph/flash_attention.hpp"
#include "graph/product.hpp"
#include "weights/placement.hpp"

namespace quantjit::llama {

class Router : public ExtraBufferType {
 public:
  explicit Router(Plugin& plugin);

  // Makes it the first that ggml asks. Throws if it is too late for that.
  void install();

  bool supports(void* device, const Tensor* op) override;
  TensorTraits* traits_for(const Tensor* op) override;

 private:
  TensorTraits* traits_for_foreign(const Tensor& op);
  bool serves_product(const Tensor& op);

  Plugin& plugin_;
  Words buffer_type_;
  Placement placement_;
  Product product_;
  FlashAttention attention_;
  ForeignRows foreign_rows_;
  Unreadable unreadable_;
};

}  // namespace quantjit::llama
