#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "speed/timing/contender.hpp"
#include "speed/timing/weight_copies.hpp"

namespace jitbench {

class QuantjitContender : public Contender {
 public:
  // For a meaningful first-use time, `context` must not have served such a product yet.
  QuantjitContender(const Workload& workload, Context context, Order order, Activations mode,
                    const char* engine = kEngine);

  std::span<const float> output() const override { return y_; }
  const qj_kernel_info& kernel() const { return kernel_; }

 private:
  void multiply(std::size_t copy) override { context_.matmulWT(calls_[copy]); }

  Context context_;
  qj_kernel_info kernel_{};
  std::optional<WeightCopies> copies_;
  std::vector<quantjit::Matmul> calls_;
  std::vector<float> y_;
};

}  // namespace jitbench
