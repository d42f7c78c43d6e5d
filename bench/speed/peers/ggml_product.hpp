// MUL_MAT on a peer, with its graphs made beforehand.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "speed/peers/ggml_runner.hpp"
#include "speed/timing/contender.hpp"

namespace jitbench {

// How a peer is to store its weights.
struct GgmlStorage {
  void* buffer_type;
  void* device = nullptr;  // says which products a repacking buffer type takes
  bool ik_repack = false;  // ik_llama.cpp rearranges tensors within an ordinary buffer
};

class GgmlProduct : public Contender {
 public:
  // Null if the peer cannot store these weights in that way. Completes `method`.
  static std::unique_ptr<GgmlProduct> create(const GgmlLibrary& ggml, const Workload& workload,
                                             const GgmlStorage& storage, const Method& method);
  GgmlProduct(const GgmlLibrary& ggml, const Workload& workload, void* buffer_type,
              std::uint64_t copies);

  std::span<const float> output() const override { return y_; }

 private:
  void multiply(std::size_t copy) override { runner_->run(graphs_[copy]); }
  void* new_host_buffer(std::size_t size);
  void* base_of(void* buffer) const;
  void* new_matrix(int type, std::int64_t rows, std::int64_t columns) const;
  void place(void* tensor, void* buffer) const;
  bool accepts(const GgmlStorage& storage, int type) const;
  void fill_weights(const AnyWeights& weights, bool ik_repack) const;

  const GgmlLibrary& ggml_;
  GgmlObject context_;
  std::vector<GgmlObject> buffers_;
  std::vector<void*> weights_;  // these three have one entry for each copy
  std::vector<void*> products_;
  std::vector<void*> graphs_;
  std::optional<GgmlRunner> runner_;
  std::span<const float> y_;
};

}  // namespace jitbench
