#include "runtime/convert/tensor_names.hpp"

#include <algorithm>
#include <charconv>
#include <regex>

namespace qj {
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

// The large matrices around a convolution, such as shortconv.in_proj.weight.
bool projects_for_convolution(std::string_view name) {
  return name.ends_with("conv.in_proj.weight") || name.ends_with("conv.out_proj.weight");
}

// The first that is part of a name holds.
constexpr std::pair<std::string_view, Role> kRoles[] = {{"qkv", Role::joined_attention},
                                                        {"c_attn", Role::joined_attention},
                                                        {"query_key_value", Role::joined_attention},
                                                        {"kv_b", Role::value},
                                                        {"attn_v", Role::value},
                                                        {"v_proj", Role::value},
                                                        {".value", Role::value},
                                                        {"attn_q", Role::query_or_key},
                                                        {"attn_k.", Role::query_or_key},
                                                        {"q_proj", Role::query_or_key},
                                                        {"k_proj", Role::query_or_key},
                                                        {"attn_output", Role::attention_output},
                                                        {"o_proj", Role::attention_output},
                                                        {"attn.c_proj", Role::attention_output},
                                                        {"attn.out_proj", Role::attention_output},
                                                        {"down", Role::down},
                                                        {"mlp.c_proj", Role::down},
                                                        {"fc2", Role::down},
                                                        {"4h_to_h", Role::down},
                                                        {".w2", Role::down},
                                                        {"ffn_gate", Role::gate},
                                                        {"gate_proj", Role::gate},
                                                        {"ffn_up", Role::up},
                                                        {"up_proj", Role::up},
                                                        {"c_fc", Role::up},
                                                        {"fc1", Role::up},
                                                        {"h_to_4h", Role::up}};

bool has(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

bool matches(std::string_view name, const std::regex& pattern) {
  return std::regex_search(name.begin(), name.end(), pattern);
}

}  // namespace

Role role_of(std::string_view name) {
  for (const auto& [part, role] : kRoles) {
    if (has(name, part)) return role;
  }
  return Role::other;
}

std::optional<std::uint64_t> layer_of(std::string_view name) {
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos;
       dot = name.find('.', dot + 1)) {
    std::uint16_t layer = 0;
    if (std::from_chars(name.data() + dot + 1, name.data() + name.size(), layer).ec == std::errc())
      return layer;
  }
  return {};
}

bool steers_the_model(std::string_view name) {
  static const std::regex kNames(
      R"((^|\.)(wpe|position_embeddings?|embed_positions|token_type_embeddings|)"
      R"(relative_attention_bias|router|(mlp|moe|block_sparse_moe)\.gate|shared_expert_gate)(\.|$))");
  return matches(name, kNames);
}

ScaledMatrices::ScaledMatrices(const GgufModel& model) {
  // The graphs of these, and of models with latent attention, pass over some of their scales.
  constexpr std::string_view kCareless[] = {"clef", "dflash", "graniteswitch"};
  const GgufKey* key = model.metadata().find("general.architecture");
  const bool is_named = key != nullptr && key->type == kGgufString && key->count != 0;
  experts_only_ =
      (is_named && std::ranges::count(kCareless, model.metadata().value(*key, 0).text) != 0) ||
      std::ranges::any_of(model.tensors(), [](const GgufTensor& tensor) {
        return has(tensor.record.name, ".attn_kv") || has(tensor.record.name, ".attn_q_a");
      });
}

bool ScaledMatrices::contain(std::string_view name) const {
  static const std::regex kExperts(R"(^blk\.\d+\.ffn_(gate|up|gate_up|down)_exps\.weight$)");
  static const std::regex kOthers(
      R"(^(output|blk\.\d+\.(attn_(q|k|v|qkv|gate|output)|ffn_(gate|up|down)(_shexp)?|)"
      R"(ssm_(in|out|alpha|beta)))\.weight$)");
  return matches(name, kExperts) || (!experts_only_ && matches(name, kOthers));
}

bool stays_as_it_is(const GgufRecord& tensor) {
  const auto is_part = [&](std::string_view part) { return has(tensor.name, part); };
  return tensor.out * tensor.experts <= 1 || tensor.in == 0 || !tensor.name.ends_with("weight") ||
         (tensor.type >= kFirstIntegerType && tensor.type <= kLastIntegerType) ||
         (std::ranges::any_of(kKeptNames, is_part) && !projects_for_convolution(tensor.name)) ||
         is_low_rank_mixer(tensor.name);
}

}  // namespace qj
