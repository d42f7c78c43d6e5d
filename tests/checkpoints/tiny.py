"""A tiny model with random weights, of any of transformers' types."""

import copy
import dataclasses
from typing import Any

import torch
import transformers

MOST_PARAMETERS = 30_000_000
LAYERS = 4
# By the names that configs have for them.
_SIZES = {
    64: "hidden_size d_model n_embd emb_dim embed_dim dim embedding_size word_embed_proj_dim "
    "attention_hidden_size lru_width embedding_dim input_embedding_size output_embedding_size "
    "intermediate_size ffn_dim n_inner d_inner dff d_ff decoder_ffn_dim encoder_ffn_dim "
    "ffn_hidden_size shared_intermediate_size intermediate_size_mlp dense_intermediate_size "
    "prefix_dense_intermediate_size mlp_intermediate_size feed_forward_size "
    "max_position_embeddings n_positions max_seq_len",
    32: "moe_intermediate_size shared_expert_intermediate_size expert_ffn_hidden_size "
    "moe_shared_expert_intermediate_size kv_lora_rank q_lora_rank o_lora_rank index_head_dim "
    "hidden_size_per_layer_input",
    16: "head_dim d_head kv_channels global_head_dim v_head_dim qk_head_dim swa_head_dim "
    "linear_key_head_dim linear_value_head_dim linear_head_dim mamba_d_head mamba_head_dim "
    "mamba_d_state ssm_state_size state_size attention_head_dim",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads "
    "chunk_size mamba_chunk_size",
    6: "sliding_window attention_chunk_size window_size attention_window_size",
    4: "num_attention_heads n_head n_heads num_heads attention_heads decoder_attention_heads "
    "encoder_attention_heads num_decoder_attention_heads num_encoder_attention_heads "
    "linear_num_key_heads linear_num_value_heads linear_num_heads index_n_heads index_topk "
    "num_experts num_local_experts n_routed_experts moe_num_experts zero_expert_num",
    2: "num_key_value_heads num_experts_per_tok moe_topk moe_k top_k_experts",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace",
    0: "num_kv_shared_layers",
}
_DEPTHS = (
    "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_decoder_layers num_encoder_layers depth"
)
SETTINGS: dict[str, Any] = {name: size for size, names in _SIZES.items() for name in names.split()}
SETTINGS |= dict.fromkeys(_DEPTHS.split(), LAYERS)
SETTINGS |= {
    "vocab_size": 96,
    "unpadded_vocab_size": 96,
    "vocab_size_per_layer_input": 96,
    "is_decoder": True,
}
SETTINGS |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "default_language": "en_XX"}
# Settings that some models need in place of those. None leaves one out.
VARIANTS: tuple[dict[str, Any], ...] = (
    {},
    {"num_key_value_heads": 4},
    {"num_key_value_heads": 4, "head_dim": None},
    {"head_dim": 128, "v_head_dim": 128},
    dict.fromkeys(_DEPTHS.split()),
)
# By the start of a model's type: what only those need.
_OWN: dict[str, dict[str, Any]] = {
    "bailing_hybrid": {"layer_group_size": 2},
    "bamba": {"attn_layer_indices": [1]},
    "blt": {"encoder_hash_byte_group_vocab": 96, "hidden_size_global": 64},
    "dory": {"n_input_layers": 1, "n_output_layers": 1},
    "dots1": {"n_shared_experts": 1},
    "dots3": {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 4},
    "falcon_h1": {"mamba_d_ssm": 128},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "kolibri": {"index_num_heads": 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat": {"head_dim": 8},
    "mamba2": {"num_heads": 8},
    "reformer": {"axial_pos_embds_dim": (32, 32), "axial_pos_shape": (8, 8)},
    "zamba": {"attn_layer_period": 1, "attn_layer_offset": 0},
    "zaya": {"num_experts_per_tok": 1},
}


def _fits(name: str, usual: Any, setting: Any) -> bool:
    is_switched_off = usual is None and name.endswith(("_rank", "_window", "chunk_size"))
    is_by_layer = isinstance(usual, list | tuple) and not isinstance(setting, list | tuple)
    return not (setting is None or is_switched_off or is_by_layer)


def _shrunk(usual: Any, settings: dict[str, Any]) -> Any:
    """A config of the same class. What it derives from its sizes, it derives anew."""
    changes = {}
    for field in dataclasses.fields(usual):
        value = vars(usual).get(field.name)
        if isinstance(value, transformers.PreTrainedConfig):
            changes[field.name] = _shrunk(value, settings)
        elif _fits(field.name, value, settings.get(field.name)):
            changes[field.name] = settings[field.name]
    if "kv_lora_rank" in changes and "num_key_value_heads" in changes:
        changes["num_key_value_heads"] = changes["num_attention_heads"]
    return type(usual)(**changes)


def _build(kind: str, settings: dict[str, Any]) -> Any:
    config = _shrunk(transformers.AutoConfig.for_model(kind), settings)
    with torch.device("meta"):
        count = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    if count > MOST_PARAMETERS:
        raise ValueError(f"it still has {count} parameters")
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    # Weights that start at zero or one would hide what is dropped.
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.data += 0.08 * torch.randn_like(parameter)
    copy.deepcopy(model)(torch.full((2, 14), 5), use_cache=False)
    return model


def tiny_model(kind: str) -> Any:
    errors = []
    own = next((own for start, own in _OWN.items() if kind.startswith(start)), {})
    for variant in VARIANTS:
        try:
            return _build(kind, SETTINGS | own | variant)
        except Exception as error:
            errors.append(error)
    raise errors[0]
