"""The keys of a GGUF model as a transformers config, with llama.cpp's defaults. Each key of the
architecture is applied, is known to change nothing, or refuses the model."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from transformers import AutoConfig

from .. import _c
from .._model import Model
from .._weights import dequantize
from ._gguf_tokens import stop_tokens

ROPE_FACTORS = "rope_freqs.weight"
LONG_FACTORS, SHORT_FACTORS = "rope_factors_long.weight", "rope_factors_short.weight"
_MODEL_TYPES = {
    **{name: name for name in ("llama", "qwen2", "qwen3", "gemma", "gemma2", "gpt2", "phi3")},
    **{"qwen2moe": "qwen2_moe", "qwen3moe": "qwen3_moe", "qwen3next": "qwen3_next"},
    **{"qwen35": "qwen3_5_text", "qwen35moe": "qwen3_5_moe_text", "gpt-oss": "gpt_oss"},
    **{"gemma3": "gemma3_text", "gemma4": "gemma4_text"},
}
# By architecture: the tensors that go into the config.
ROPE_TENSORS = {"llama": {ROPE_FACTORS}, "gemma4": {ROPE_FACTORS}}
ROPE_TENSORS["phi3"] = {LONG_FACTORS, SHORT_FACTORS}
# Only the 27B models scale their queries by another width than a head's. They have so many layers.
_LAYERS_OF_27B = {"gemma2": 46, "gemma3": 62}
# No logit depends on these, where an architecture does not read them. Tensors decide on the sizes.
_IDLE = {
    *("vocab_size", "pooling_type", "rope.scaling.finetuned"),
    *("attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon"),
    *("expert_feed_forward_length", "expert_shared_feed_forward_length"),
}
# These change nothing at such values.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "attention.causal": (True,),
    "attention.clamp_kqv": (0,),
    "attention.max_alibi_bias": (0,),
    "attention.scale": (0,),
    "attention.sliding_window": (0,),
    "attn_logit_softcapping": (0,),
    "final_logit_softcapping": (0,),
    "expert_count": (0,),
    "expert_used_count": (0,),
    "expert_shared_count": (0,),
    "expert_group_count": (0, 1),
    "expert_group_used_count": (0, 1),
    "expert_gating_func": (1,),
    "expert_weights_norm": (True,),
    "expert_weights_scale": (0, 1),
    "nextn_predict_layers": (0,),
    "rope.scaling.alpha": (0,),
    "rope.scaling.yarn_ext_factor": (-1, 1),
    "rope.scaling.yarn_log_multiplier": (0,),
    "tensor_data_layout": ("Meta AI original pth", "reference"),
    "use_parallel_residual": (False,),
}
_ADVICE = "use the model's safetensors checkpoint, or quantjit-run"
_REQUIRED: Any = object()


class _Keys:
    """Those of the architecture. It remembers which have not been read."""

    def __init__(self, file: Model, architecture: str) -> None:
        self.file, self._prefix = file, f"{architecture}."
        self.values = {
            key.removeprefix(self._prefix): file.metadata[key]
            for key in file.metadata
            if key.startswith(self._prefix)
        }
        self._unread = set(self.values)

    def take(self, key: str, default: Any = _REQUIRED) -> Any:
        self._unread.discard(key)
        if key not in self.values and default is _REQUIRED:
            raise _c.ArgumentError(f"this GGUF model lacks {self._prefix}{key}; convert it again")
        return self.values.get(key, default)

    def number(self, key: str, default: Any = _REQUIRED, *, least: int = 0) -> Any:
        """A list has one for each layer, and transformers needs them to be equal."""
        value = self.take(key, default)
        if isinstance(value, list) and value and value.count(value[0]) == len(value):
            value = value[0]
        if key in self.values and not (
            isinstance(value, int | float) and least <= value < math.inf
        ):
            self.refuse(key)
        return value

    def require(self, key: str, value: Any, default: Any) -> None:
        if self.number(key, default) != value:
            self.refuse(key)

    def refuse(self, key: str) -> NoReturn:
        value = f"{self.values[key]!r:.80}" if key in self.values else "left out"
        raise _c.ArgumentError(
            f"{self._prefix + key!r} is {value}, which this loader cannot follow; {_ADVICE}"
        )

    def require_all_understood(self) -> None:
        for key in sorted(self._unread - _IDLE):
            if self.values[key] not in _NEUTRAL.get(key, ()):
                self.refuse(key)


def _as_llama3(divisors: Any, base: float) -> dict[str, Any] | None:
    """GGUF keeps only the divisors that these parameters give."""
    most, low, high, trained = float(divisors.max()), 1.0, 4.0, 8192
    turns = trained / (2 * math.pi) * base ** -(np.arange(len(divisors)) / len(divisors))
    blend = np.clip((turns - low) / (high - low), 0, 1)
    if not np.allclose(divisors, 1 / ((1 - blend) / most + blend), rtol=1e-4):
        return None
    return {
        "rope_type": "llama3",
        "factor": most,
        "low_freq_factor": low,
        "high_freq_factor": high,
        "original_max_position_embeddings": trained,
    }


def _divided_rope(base: float, divisors: Any, gain: float, context: int) -> dict[str, Any]:
    """Each frequency has a divisor, and each sine and cosine the gain."""
    rope: dict[str, Any] = {"rope_theta": base}
    if gain == 1 and (divisors == 1).all():
        return rope | {"rope_type": "default"}
    if gain == 1 and (divisors == divisors[0]).all():
        return rope | {"rope_type": "linear", "factor": float(divisors[0])}
    if gain == 1 and (llama3 := _as_llama3(divisors, base)):
        return rope | llama3
    # This type takes any divisors. It has one list for short texts, and one for long ones.
    return rope | {
        "rope_type": "longrope",
        "short_factor": divisors.tolist(),
        "long_factor": divisors.tolist(),
        "factor": 1.0,
        "attention_factor": gain,
        "original_max_position_embeddings": context,
    }


def _rope(keys: _Keys, divisors: Any, context: int) -> dict[str, Any]:
    base = float(keys.number("rope.freq_base", 10000, least=1))
    factor = float(keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0)) or 1)
    gain = float(keys.number("rope.scaling.attn_factor", 1))
    trained = keys.number("rope.scaling.original_context_length", 0) or context
    usual = {"beta_fast": 32.0, "beta_slow": 1.0, "truncate": True}
    usual["attn_factor"] = 1 + 0.1 * math.log(max(factor, 1))
    yarn = {name: keys.number(f"rope.scaling.yarn_{name}", usual[name]) for name in usual}
    kind = keys.take("rope.scaling.type", "linear")
    if kind in ("none", "linear"):
        return _divided_rope(base, divisors * (factor if kind == "linear" else 1), gain, context)
    if kind != "yarn" or (divisors != 1).any():
        keys.refuse("rope.scaling.type")
    if unusual := [
        name for name in usual if not math.isclose(yarn[name], usual[name], rel_tol=1e-4)
    ]:
        message = f"rope.scaling.yarn_{unusual[0]} is applied, as the model's source does"
        warnings.warn(f"{message}; llama.cpp leaves it out", RuntimeWarning, stacklevel=5)
    yarn_gain = yarn.pop("attn_factor")
    return yarn | {
        "rope_type": "yarn",
        "rope_theta": base,
        "factor": factor,
        "attention_factor": gain * yarn_gain,
        "original_max_position_embeddings": trained,
    }


def _rope_divisors(file: Model, width: int, name: str = ROPE_FACTORS) -> Any:
    if name not in file._tensors:
        return np.ones(width // 2)
    divisors = dequantize(file[name]).ravel()
    if len(divisors) != width // 2 or not (divisors > 0).all():
        raise _c.ArgumentError(
            f"{name} must hold {width // 2} positive factors; convert the model again"
        )
    return divisors


def _windows(keys: _Keys, layers: int, window: int, period: int) -> dict[str, Any]:
    window = keys.number("attention.sliding_window", window)
    pattern = keys.take("attention.sliding_window_pattern", period)
    if isinstance(pattern, int):
        pattern = [pattern == 0 or (layer + 1) % pattern for layer in range(layers)]
    if not isinstance(pattern, list) or len(pattern) != layers:
        keys.refuse("attention.sliding_window_pattern")
    kinds = ["sliding_attention" if window and slides else "full_attention" for slides in pattern]
    return {"layer_types": kinds} | ({"sliding_window": window} if window else {})


def _gemma2(keys: _Keys, settings: dict[str, Any]) -> dict[str, Any]:
    # transformers has one RoPE for both kinds of layers. llama.cpp scales that of the sliding
    # ones even if the type is "none".
    base = settings["rope_parameters"]["rope_theta"]
    keys.require("rope.freq_base_swa", base, base)
    factor = keys.values.get("rope.scaling.factor", keys.values.get("rope.scale_linear"))
    if keys.values.get("rope.scaling.type") == "none" and factor not in (None, 0, 1):
        keys.refuse("rope.scaling.type")
    keys.number("attention.sliding_window", None, least=1)
    return _windows(keys, settings["num_hidden_layers"], 4096, 2) | {
        "attn_logit_softcapping": float(keys.number("attn_logit_softcapping", 50)) or None,
        "final_logit_softcapping": float(keys.number("final_logit_softcapping", 30)) or None,
    }


def _gemma3(keys: _Keys, settings: dict[str, Any]) -> dict[str, Any]:
    keys.take("attn_logit_softcapping", None)  # Neither llama.cpp nor transformers has this cap.
    sliding = _divided_rope(
        float(keys.number("rope.freq_base_swa", 10000, least=1)),
        np.ones(settings["head_dim"] // 2),
        float(keys.number("rope.scaling.attn_factor", 1)),
        settings["max_position_embeddings"],
    )
    if not keys.number("rope.scaling.yarn_truncate", True):
        keys.refuse("rope.scaling.yarn_truncate")  # transformers does not read it by layer.
    rope = {"full_attention": settings["rope_parameters"], "sliding_attention": sliding}
    return _windows(keys, settings["num_hidden_layers"], 0, 6) | {
        "rope_parameters": rope,
        "final_logit_softcapping": float(keys.number("final_logit_softcapping", 0)) or None,
    }


def _by_layer(keys: _Keys, key: str, layers: int, default: Any) -> list[Any]:
    values = keys.take(key, default)
    values = values if isinstance(values, list) else [values] * layers
    if len(values) != layers:
        keys.refuse(key)
    return list(values)


def _gemma4(keys: _Keys, settings: dict[str, Any]) -> dict[str, Any]:
    layers, tensors = settings["num_hidden_layers"], keys.file._tensors
    windows = _windows(keys, layers, _REQUIRED, _REQUIRED)
    slides = [kind == "sliding_attention" for kind in windows["layer_types"]]
    if slides[-1]:
        keys.refuse("attention.sliding_window_pattern")  # transformers would overrule it.
    width, full_width = (keys.number(f"attention.key_length{end}", least=1) for end in ("_swa", ""))
    for key in ("attention.value_length", "rope.dimension_count"):
        keys.require(key, full_width, full_width)
        keys.require(f"{key}_swa", width, width)
    # Where the model turns only some pairs of a head, the others have a huge divisor.
    divisors = _rope_divisors(keys.file, full_width)
    turned = int((divisors == 1).sum())
    if (divisors[turned:] < 1e20).any():
        raise _c.ArgumentError(f"this loader cannot follow that {ROPE_FACTORS}; {_ADVICE}")
    full = {"rope_type": "proportional", "partial_rotary_factor": turned / len(divisors)}
    full["rope_theta"] = keys.number("rope.freq_base", 10000, least=1)
    sliding = {"rope_type": "default", "rope_theta": keys.number("rope.freq_base_swa", 10000)}
    # Tensors decide on the sizes of single layers.
    heads = _by_layer(keys, "attention.head_count_kv", layers, _REQUIRED)
    inner = _by_layer(keys, "feed_forward_length", layers, _REQUIRED)
    own = windows | {
        "head_dim": width,
        "global_head_dim": full_width,
        "num_key_value_heads": heads[0],
        "num_global_key_value_heads": heads[-1],
        "attention_k_eq_v": f"blk.{slides.index(False)}.attn_v.weight" not in tensors,
        "intermediate_size": inner[0],
        "use_double_wide_mlp": inner[-1] != inner[0],
        "num_kv_shared_layers": keys.number("attention.shared_kv_layers", 0),
        "hidden_size_per_layer_input": keys.number("embedding_length_per_layer_input"),
        "vocab_size_per_layer_input": tensors["token_embd.weight"].outputs,
        "rope_parameters": {"full_attention": full, "sliding_attention": sliding},
        "final_logit_softcapping": float(keys.number("final_logit_softcapping", 30)) or None,
    }
    if not keys.number("expert_count", 0):
        return own
    return own | {
        "enable_moe_block": True,
        "num_experts": keys.number("expert_count"),
        "top_k_experts": keys.number("expert_used_count", least=1),
        "moe_intermediate_size": keys.number("expert_feed_forward_length", least=1),
    }


def _local_experts(keys: _Keys, _: object) -> dict[str, Any]:
    if not (count := keys.number("expert_count", 0)):
        return {}
    chosen = keys.number("expert_used_count", least=1)
    return {"num_local_experts": count, "num_experts_per_tok": chosen}


def _gpt_oss(keys: _Keys, settings: dict[str, Any]) -> dict[str, Any]:
    base = settings["rope_parameters"]["rope_theta"]
    keys.require("rope.freq_base_swa", base, base)
    inner = {"intermediate_size": keys.number("expert_feed_forward_length", least=1)}
    return _windows(keys, settings["num_hidden_layers"], _REQUIRED, 2) | inner


def _qwen_experts(keys: _Keys, settings: dict[str, Any]) -> dict[str, Any]:
    chosen = keys.number("expert_used_count", least=1)
    width = keys.number("expert_feed_forward_length", 0) or settings["intermediate_size"] // chosen
    return {
        "num_experts": keys.number("expert_count", least=1),
        "num_experts_per_tok": chosen,
        "moe_intermediate_size": width,
        "norm_topk_prob": True,
    }


def _shared_expert(keys: _Keys, settings: dict[str, Any]) -> dict[str, Any]:
    width = keys.number("expert_shared_feed_forward_length", 0) or settings["intermediate_size"]
    return {"shared_expert_intermediate_size": width}


def _raw_expert_weights(keys: _Keys, _: object) -> dict[str, Any]:
    keys.require("expert_weights_norm", False, False)
    return {"norm_topk_prob": False}


def _delta_nets(keys: _Keys, settings: dict[str, Any]) -> dict[str, Any]:
    # The last layers may only draft tokens.
    stored = settings["num_hidden_layers"]
    layers = stored - keys.number("nextn_predict_layers", 0)
    interval = keys.number("full_attention_interval", 4, least=1)
    usual = [(layer + 1) % interval for layer in range(stored)]
    recurrent = _by_layer(keys, "attention.recurrent_layers", stored, usual)[:layers]
    keys.take("rope.dimension_sections", None)  # Text has one position for all sections.
    heads = keys.number("ssm.time_step_rank", least=1)
    return {
        "num_hidden_layers": layers,
        "layer_types": ["linear_attention" if own else "full_attention" for own in recurrent],
        "linear_conv_kernel_dim": keys.number("ssm.conv_kernel", least=1),
        "linear_num_key_heads": keys.number("ssm.group_count", least=1),
        "linear_key_head_dim": keys.number("ssm.state_size", least=1),
        "linear_num_value_heads": heads,
        "linear_value_head_dim": keys.number("ssm.inner_size", least=1) // heads,
    }


def _phi3(keys: _Keys, settings: dict[str, Any]) -> dict[str, Any]:
    rope, context = settings["rope_parameters"], settings["max_position_embeddings"]
    trained = keys.number("rope.scaling.original_context_length", context)
    if LONG_FACTORS in keys.file._tensors or SHORT_FACTORS in keys.file._tensors:
        keys.require("rope.scaling.factor", 1, 1)
        width = round(settings["head_dim"] * rope["partial_rotary_factor"])
        rope = rope | {
            "rope_type": "longrope",
            "long_factor": _rope_divisors(keys.file, width, LONG_FACTORS).tolist(),
            "short_factor": _rope_divisors(keys.file, width, SHORT_FACTORS).tolist(),
            "factor": context / trained,
            "attention_factor": float(keys.number("rope.scaling.attn_factor", 1)),
            "original_max_position_embeddings": trained,
        }
    return {
        "rope_parameters": rope,
        "original_max_position_embeddings": trained,
        # As in the model's source. llama.cpp lets all tokens see one another.
        "sliding_window": keys.number("attention.sliding_window", 0) or None,
        "pad_token_id": None,
    }


_OWN_SETTINGS: dict[str, list[Callable[[_Keys, Any], dict[str, Any]]]] = {
    "llama": [_local_experts],
    "gemma2": [_gemma2],
    "gemma3": [_gemma3],
    "gpt-oss": [_local_experts, _gpt_oss],
    "phi3": [_phi3],
    "qwen2moe": [_qwen_experts, _shared_expert, _raw_expert_weights],
    "qwen3moe": [_qwen_experts],
    "qwen3next": [_qwen_experts, _shared_expert, _delta_nets],
    "qwen35": [_delta_nets],
    "qwen35moe": [_qwen_experts, _shared_expert, _delta_nets],
}
# In transformers, these can turn a part of each head.
_PARTLY_TURNED = {"phi3", "qwen3next", "qwen35", "qwen35moe"}


def _settings(file: Model, architecture: str, keys: _Keys) -> dict[str, Any]:
    layers, context, hidden, heads = (
        keys.number(key, least=1)
        for key in ("block_count", "context_length", "embedding_length", "attention.head_count")
    )
    if layers > len(file._tensors):
        keys.refuse("block_count")
    keys.require("embedding_length_out", hidden, hidden)
    settings = {
        "num_hidden_layers": layers,
        "max_position_embeddings": context,
        "hidden_size": hidden,
        "num_attention_heads": heads,
    }
    if architecture != "gpt2":
        settings["rms_norm_eps"] = keys.number("attention.layer_norm_rms_epsilon")
    if architecture == "gemma4":
        return settings | _gemma4(keys, settings)

    width = keys.number("attention.key_length", hidden // heads, least=1)
    keys.require("attention.value_length", width, width)
    inner = keys.number("feed_forward_length", 0)
    if architecture == "gpt2":
        keys.require("attention.head_count_kv", heads, heads)
        keys.require("attention.key_length", hidden // heads, width)
        for key in keys.values:
            if key.startswith("rope."):
                keys.take(key)  # It has none.
        epsilon = keys.number("attention.layer_norm_epsilon")
        return settings | {"n_inner": inner, "layer_norm_epsilon": epsilon}

    turned = keys.number("rope.dimension_count", width, least=2)
    rope = _rope(keys, _rope_divisors(file, turned), context)
    if architecture in _PARTLY_TURNED and turned <= width:
        rope["partial_rotary_factor"] = turned / width
    else:
        keys.require("rope.dimension_count", width, width)
    for key in ("rope.dimension_count", "attention.key_length", "attention.value_length"):
        keys.require(f"{key}_swa", width, width)
    settings |= {
        "intermediate_size": inner,
        "head_dim": width,
        "num_key_value_heads": keys.number("attention.head_count_kv", heads, least=1),
        "rope_parameters": rope,
    }
    if architecture in _LAYERS_OF_27B:
        is_27b = layers == _LAYERS_OF_27B[architecture]
        settings["query_pre_attn_scalar"] = hidden // heads if is_27b else width
    for more in _OWN_SETTINGS.get(architecture, ()):
        settings |= more(keys, settings)
    return settings


def read_config(file: Model) -> Any:
    architecture = file.metadata.get("general.architecture")
    if architecture not in _MODEL_TYPES:
        raise _c.ArgumentError(
            f"this GGUF model of the architecture {architecture!r} has no map to transformers, as "
            f"{', '.join(_MODEL_TYPES)} have; {_ADVICE}"
        )
    if rotation := next((key for key in file.metadata if key.startswith("prism.hadamard.")), None):
        raise _c.ArgumentError(
            f"this loader does not rotate inputs as {rotation!r} says; {_ADVICE}"
        )
    if "token_embd.weight" not in file._tensors:
        raise _c.ArgumentError("this GGUF file lacks token_embd.weight; name a whole model")
    keys = _Keys(file, architecture)
    settings = _settings(file, architecture, keys)
    keys.require_all_understood()
    stops = stop_tokens(file)
    is_mixtral = architecture == "llama" and "num_local_experts" in settings
    return AutoConfig.for_model(
        "mixtral" if is_mixtral else _MODEL_TYPES[architecture],
        vocab_size=file._tensors["token_embd.weight"].outputs,
        tie_word_embeddings="output.weight" not in file._tensors,
        bos_token_id=file.metadata.get("tokenizer.ggml.bos_token_id"),
        eos_token_id=stops[0] if len(stops) == 1 else stops or None,
        **settings,
    )
