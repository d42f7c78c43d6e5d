// Decides where a weight goes, when llama.cpp offers it: into the plug-in's panels, to one of
// ggml's own extra buffer types, or to ordinary memory, where the plug-in serves it in place.
#pragma once

#include <list>

#include "plugin.hpp"

namespace quantjit::llama {

class Placement {
 public:
  explicit Placement(Plugin& plugin) : plugin_(plugin) {}

  // From then on, ggml's `types` refuse what the plug-in would serve in place, and so does its
  // BLAS.
  void outrank(std::span<const Words> types);

  // The source of `op` that llama.cpp is asking about, with an empty buffer of `type`; or null.
  const Tensor* offered(const Tensor& op, Words type) const;
  bool prepacks(const Tensor& weights, const Tensor& op);

 private:
  // Stands in for the handler of one of ggml's types.
  class Rival : public ExtraBufferType {
   public:
    Rival(Placement& placement, Words type);

    bool supports(void* device, const Tensor* op) override;
    TensorTraits* traits_for(const Tensor* op) override { return handler_->traits_for(op); }
    bool would_take(const Tensor& op) const;
    bool goes_first() const { return goes_first_; }

   private:
    Placement& placement_;
    Words type_;
    Words empty_buffer_;
    ExtraBufferType* handler_;
    bool goes_first_;
  };

  // Whether the plug-in wants the weights of this example of their use, in either form.
  bool wants(const Tensor& op) const;
  // Why they are better served in place; empty if they are not.
  std::string reason_against_copy(const Tensor& op) const;

  Plugin& plugin_;
  std::list<Rival> rivals_;
};

}  // namespace quantjit::llama
