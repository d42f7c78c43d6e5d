// A product on ggml's threads: they prepare, meet, and then take items of work until none is left.
#pragma once

#include "plugin.hpp"
#include "weight.hpp"

namespace quantjit::llama {

class Product : public TensorTraits {
 public:
  explicit Product(Plugin& plugin) : plugin_(plugin) {}

  bool work_size(int threads, const Tensor* op, std::size_t& size) final;
  bool compute(const Worker* worker, Tensor* op) final;

 protected:
  // More items than threads let fast cores take over from slow ones, if each is worth the trouble.
  static std::int64_t wanted_items(const Tensor& op, int threads);
  Activations mode_for(const Tensor& op) const;
  const Context& context() const { return plugin_.context; }

 private:
  virtual std::size_t work_bytes(const Tensor& op, int threads) const = 0;
  virtual void prepare(const Tensor& op, const Worker& worker) const = 0;
  // Returns false if there is no such item.
  virtual bool compute_item(const Tensor& op, const Worker& worker, int item) const = 0;

  Plugin& plugin_;
};

}  // namespace quantjit::llama
