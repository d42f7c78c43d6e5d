#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <vector>

#include "timing/contender.hpp"

namespace jitbench {

class QuantjitContender : public Contender {
 public:
  // For a meaningful first-use time, `context` must not have served such a product yet.
  QuantjitContender(const Workload& workload, Context context, Order order, Activations mode);

  std::span<const float> output() const override { return y_; }
  const qj_kernel_info& kernel() const { return kernel_; }

 private:
  void multiply(std::size_t copy) override { context_.matmulWT(calls_[copy]); }
  void store_copies(const AnyWeights& packed);

  Context context_;
  qj_kernel_info kernel_{};
  std::unique_ptr<void, void (*)(void*)> memory_{nullptr, std::free};
  std::vector<AnyWeights> copies_;
  std::vector<quantjit::Matmul> calls_;
  std::vector<float> y_;
};

}  // namespace jitbench
