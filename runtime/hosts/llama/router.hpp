// Decides which weights the plug-in takes, and who computes each operation on them.
#pragma once

#include "flash_attention.hpp"
#include "product.hpp"
#include "row_lookup.hpp"

namespace quantjit::llama {

class Router : public ExtraBufferType {
 public:
  explicit Router(Plugin& plugin);

  Words buffer_type() const { return buffer_type_; }
  bool supports(void* device, const Tensor* op) override;
  TensorTraits* traits_for(const Tensor* op) override;

 private:
  bool is_ours(const Tensor* tensor) const;
  // Null unless the plug-in can compute it from its first source.
  TensorTraits* server_for(const Tensor& op);
  bool takes(const Tensor& weights, const Tensor& op);
  // Why the weight cannot be taken; empty if it can.
  std::string obstacle(const Tensor& weights, const Tensor& op);

  Plugin& plugin_;
  Words buffer_type_;
  Product product_;
  FlashAttention attention_;
  RowLookup lookup_;
};

}  // namespace quantjit::llama
