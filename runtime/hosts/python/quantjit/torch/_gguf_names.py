"""transformers' names for the tensors of GGUF models. Each stands for a weight and a bias, unless
it has its own ending."""

import re

_PROJECTIONS = ("gate", "up", "down")
_MODEL = {
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "per_layer_token_embd": "model.embed_tokens_per_layer",
    "per_layer_model_proj": "model.per_layer_model_projection",
    "per_layer_proj_norm": "model.per_layer_projection_norm",
}
_LAYER = {
    "attn_norm": "input_layernorm",
    **{f"attn_{name}": f"self_attn.{name}_proj" for name in ("q", "k", "v", "qkv")},
    **{f"attn_{name}": f"self_attn.{name}" for name in ("q_norm", "k_norm")},
    "attn_output": "self_attn.o_proj",
    "attn_sinks.weight": "self_attn.sinks",
    "post_attention_norm": "post_attention_layernorm",
    "ffn_norm": "post_attention_layernorm",
    **{f"ffn_{name}": f"mlp.{name}_proj" for name in _PROJECTIONS},
    **{f"ffn_{name}_exps": f"mlp.experts.{name}_proj" for name in (*_PROJECTIONS, "gate_up")},
    **{f"ffn_{name}_shexp": f"mlp.shared_expert.{name}_proj" for name in _PROJECTIONS},
    "ffn_gate_inp": "mlp.gate",
    "ffn_gate_inp_shexp": "mlp.shared_expert_gate",
}
_GEMMA2 = {"ffn_norm": "pre_feedforward_layernorm", "post_ffw_norm": "post_feedforward_layernorm"}
_GEMMA4 = _GEMMA2 | {
    "inp_gate": "per_layer_input_gate",
    "proj": "per_layer_projection",
    "post_norm": "post_per_layer_input_norm",
    "layer_output_scale.weight": "layer_scalar",
    "pre_ffw_norm_2": "pre_feedforward_layernorm_2",
    **{f"post_ffw_norm_{number}": f"post_feedforward_layernorm_{number}" for number in (1, 2)},
    **{f"ffn_{name}_exps": f"experts.{name}_proj" for name in (*_PROJECTIONS, "gate_up")},
    "ffn_gate_inp.weight": "router.proj.weight",
    "ffn_gate_inp.scale": "router.scale",
    "ffn_down_exps.scale": "router.per_expert_scale",
}
_DELTA_NET = {
    "attn_qkv": "linear_attn.in_proj_qkv",
    "attn_gate": "linear_attn.in_proj_z",
    "ssm_in": "linear_attn.in_proj_qkvz",
    "ssm_alpha": "linear_attn.in_proj_a",
    "ssm_beta": "linear_attn.in_proj_b",
    "ssm_ba": "linear_attn.in_proj_ba",
    "ssm_conv1d": "linear_attn.conv1d",
    "ssm_norm": "linear_attn.norm",
    "ssm_out": "linear_attn.out_proj",
    "ssm_a": "linear_attn.A_log",
    "ssm_dt.bias": "linear_attn.dt_bias",
}
_OWN_LAYER = {
    **dict.fromkeys(("gemma2", "gemma3"), _GEMMA2),
    **dict.fromkeys(("qwen3next", "qwen35", "qwen35moe"), _DELTA_NET),
    "gemma4": _GEMMA4,
    "phi3": {"ffn_up": "mlp.gate_up_proj"},
    "gpt-oss": {
        "ffn_gate_inp": "mlp.router",
        **{f"ffn_{name}_exps.bias": f"mlp.experts.{name}_proj_bias" for name in _PROJECTIONS},
    },
}
_GPT2 = {
    "token_embd": "transformer.wte",
    "position_embd": "transformer.wpe",
    "output_norm": "transformer.ln_f",
    "output": "lm_head",
}
_GPT2_LAYER = {
    "attn_norm": "ln_1",
    "attn_qkv": "attn.c_attn",
    "attn_output": "attn.c_proj",
    "ffn_norm": "ln_2",
    "ffn_up": "mlp.c_fc",
    "ffn_down": "mlp.c_proj",
}


def target_name(name: str, architecture: str) -> str | None:
    is_gpt2 = architecture == "gpt2"
    start, names = "", _GPT2 if is_gpt2 else _MODEL
    if layer := re.fullmatch(r"blk\.(\d+)\.(.*)", name):
        start, name = f"{'transformer.h' if is_gpt2 else 'model.layers'}.{layer[1]}.", layer[2]
        names = _GPT2_LAYER if is_gpt2 else _LAYER | _OWN_LAYER.get(architecture, {})
    if name in names:
        return start + names[name]
    stem, _, ending = name.rpartition(".")
    return (
        f"{start}{names[stem]}.{ending}" if stem in names and ending in ("weight", "bias") else None
    )
