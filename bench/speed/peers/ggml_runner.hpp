// Runs a peer's graphs, with plan, work buffer and threads all made beforehand.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "speed/peers/ggml_library.hpp"
#include "speed/timing/memory.hpp"

namespace jitbench {

inline constexpr int kGgmlF32 = 0;
inline constexpr int kGgmlF16 = 1;

// ggml_init_params
struct GgmlContextParameters {
  std::size_t size;
  void* memory;
  bool no_tensor_data;
};

using GgmlObject = std::shared_ptr<void>;
GgmlObject own(const GgmlLibrary& ggml, void* object, const char* free_function);

class GgmlRunner {
 public:
  // It serves all graphs that differ from this one only in their addresses.
  GgmlRunner(const GgmlLibrary& ggml, void* graph, int threads);
  void run(void* graph);

 private:
  // The members that every ggml_cplan starts with, and room for the others.
  struct Plan {
    std::size_t work_size;
    void* work_data;
    int threads;
    std::array<std::byte, 1024> others;
  };

  const GgmlLibrary& ggml_;
  int (*compute_)(void* graph, Plan* plan);
  GgmlObject thread_pool_;
  Plan plan_{};
  HugePages work_{nullptr, nullptr};
};

}  // namespace jitbench
