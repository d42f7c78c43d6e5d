// Decides where a weight goes, when llama.cpp offers it: into the plug-in's panels, to one of
// ggml's own extra buffer types, or to ordinary memory, where the plug-in serves it in place.
#pragma once

#include <vector>

#include "plugin.hpp"

namespace quantjit::llama {

class Placement {
 public:
  explicit Placement(Plugin& plugin) : plugin_(plugin) {}

  // `types` are ggml's extra ones, and `takes_op` answers for them. From then on, its BLAS refuses
  // what the plug-in would serve in place.
  using TakesOp = bool (*)(void* device, const Tensor* op);
  void outrank(std::span<const Words> types, TakesOp takes_op);
  // Whether `op` offers one of those a weight that the plug-in wants.
  bool keeps_from_rivals(const Tensor& op) const;

  // The source of `op` that llama.cpp is asking about, with an empty buffer of `type`; or null.
  const Tensor* offered(const Tensor& op, Words type) const;
  bool prepacks(const Tensor& weights, const Tensor& op);

 private:
  struct Rival {
    Words type;
    Words empty_buffer;
    bool goes_first;  // where the plug-in has no tiles of its own to offer
  };

  bool would_take(const Rival& rival, const Tensor& op) const;
  // Whether the plug-in wants the weights of this example of their use, in either form.
  bool wants(const Tensor& op) const;
  // Whether a copy may delay the first token.
  bool copies_while_loading(const Tensor& op) const;

  Plugin& plugin_;
  std::vector<Rival> rivals_;
  TakesOp takes_op_ = nullptr;
};

}  // namespace quantjit::llama
