// MUL_MAT and FLASH_ATTN_EXT on a peer.
#pragma once

#include <memory>

#include "speed/attention/workload.hpp"
#include "speed/peers/ggml_library.hpp"
#include "speed/timing/contender.hpp"

namespace jitbench {

// How a peer is to store its weights.
struct GgmlStorage {
  void* buffer_type;
  void* device = nullptr;  // says which products a repacking buffer type takes
  bool ik_repack = false;  // ik_llama.cpp rearranges tensors within an ordinary buffer
};

// Null if the peer cannot store these weights in that way. Completes `method`.
std::unique_ptr<Contender> ggml_product(const GgmlLibrary& ggml, const Workload& workload,
                                        const GgmlStorage& storage, Method method);
std::unique_ptr<Contender> ggml_attention(const GgmlLibrary& ggml,
                                          const AttentionWorkload& workload);

}  // namespace jitbench
