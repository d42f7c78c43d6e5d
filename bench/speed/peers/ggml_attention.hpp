// FLASH_ATTN_EXT on a peer.
#pragma once

#include <optional>

#include "speed/attention/workload.hpp"
#include "speed/peers/ggml_runner.hpp"

namespace jitbench {

class GgmlAttention : public Contender {
 public:
  GgmlAttention(const GgmlLibrary& ggml, const AttentionWorkload& workload);
  std::span<const float> output() const override { return y_; }

 private:
  void multiply(std::size_t copy) override { runner_->run(graphs_[copy]); }

  HugePages memory_{nullptr, nullptr};
  GgmlObject context_;
  std::vector<void*> graphs_;  // one for each copy of the cache
  std::optional<GgmlRunner> runner_;
  std::span<const float> y_;
};

}  // namespace jitbench
