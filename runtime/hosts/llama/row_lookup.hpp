// GET_ROWS, so that one copy of tied embeddings serves both the input and the output.
#pragma once

#include "plugin.hpp"

namespace quantjit::llama {

class RowLookup : public TensorTraits {
 public:
  explicit RowLookup(Plugin& plugin) : plugin_(plugin) {}

  bool work_size(int threads, const Tensor* op, std::size_t& size) override;
  bool compute(const Worker* worker, Tensor* op) override;

 private:
  Plugin& plugin_;
};

}  // namespace quantjit::llama
