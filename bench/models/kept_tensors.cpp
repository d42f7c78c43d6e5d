#include "models/kept_tensors.hpp"

#include <algorithm>
#include <string_view>

namespace jitbench {
namespace {

constexpr std::int64_t kFirstIntegerType = 24;
constexpr std::int64_t kLastIntegerType = 27;

// Parts of names. Engines add, convolve or index with these, or route by them.
constexpr std::string_view kKeptNames[] = {"_norm.",
                                           "ffn_gate_inp.",
                                           "ffn_router_",
                                           "position_embd",
                                           "pos_embd",
                                           "token_types.",
                                           "rel_pos",
                                           "attn_rel_b",
                                           "conv",
                                           "patch_embd",
                                           "patch_merger",
                                           "sam.neck.",
                                           "sam.net_",
                                           "altup",
                                           "laurel",
                                           "indexer",
                                           "hc_",
                                           "engram_gate.",
                                           "mudd_",
                                           "_clip.",
                                           "_res_query.",
                                           ".loop_",
                                           "codebook",
                                           "code_embd",
                                           "per_layer_model_proj",
                                           "decision.",
                                           "depth_mem_",
                                           "stream_embd",
                                           "ffn_exp_embd",
                                           "attn_pass_lora",
                                           "attn_ve_gate.",
                                           "time_mix_first",
                                           "time_mix_decay",
                                           "time_mix_lerp"};

// RWKV's low-rank mixers, such as time_mix_w1.weight.
bool is_low_rank_mixer(std::string_view name) {
  constexpr std::string_view kMixer = "time_mix_";
  const std::size_t start = name.find(kMixer);
  return start != std::string_view::npos &&
         name.find_first_of("012", start) == start + kMixer.size() + 1;
}

}  // namespace

bool stays_as_it_is(const qj_tensor_info& tensor) {
  const std::string_view name = tensor.name;
  const auto is_part = [&](std::string_view part) {
    return name.find(part) != std::string_view::npos;
  };
  return tensor.out * tensor.experts <= 1 || tensor.in == 0 || !name.ends_with("weight") ||
         (tensor.gguf_type >= kFirstIntegerType && tensor.gguf_type <= kLastIntegerType) ||
         std::ranges::any_of(kKeptNames, is_part) || is_low_rank_mixer(name);
}

}  // namespace jitbench
