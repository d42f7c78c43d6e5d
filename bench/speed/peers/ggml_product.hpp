// MUL_MAT on a peer, with graphs, plan, work buffer and threads all made beforehand.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

#include "speed/peers/ggml_library.hpp"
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
  using Object = std::shared_ptr<void>;

  // The members that every ggml_cplan starts with, and room for the others.
  struct Plan {
    std::size_t work_size;
    void* work_data;
    int threads;
    std::array<std::byte, 1024> others;
  };

  void multiply(std::size_t copy) override;
  Object own(void* object, const char* free_function) const;
  void* new_host_buffer(std::size_t size);
  void* base_of(void* buffer) const;
  void* new_matrix(int type, std::int64_t rows, std::int64_t columns) const;
  void place(void* tensor, void* buffer) const;
  bool accepts(const GgmlStorage& storage, int type) const;
  void fill_weights(const AnyWeights& weights, bool ik_repack) const;
  void make_plan(int threads);

  const GgmlLibrary& ggml_;
  int (*compute_)(void* graph, Plan* plan);
  Object context_;
  std::vector<Object> buffers_;
  Object thread_pool_;
  std::vector<void*> weights_;  // these three have one entry for each copy
  std::vector<void*> products_;
  std::vector<void*> graphs_;
  Plan plan_{};
  std::span<const float> y_;
};

}  // namespace jitbench
