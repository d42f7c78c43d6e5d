"""The keys of a GGUF model as a transformers config, with llama.cpp's defaults. Each key of the
architecture is applied, is known to change nothing, or refuses the model."""

import math
import warnings
from typing import Any, NoReturn

import numpy as np
from transformers import AutoConfig

from .. import _c
from .._model import Model
from .._weights import dequantize
from ._gguf_tokens import stop_tokens

ROPE_FACTORS = "rope_freqs.weight"
_MODEL_TYPES = {name: name for name in ("llama", "qwen2", "qwen3", "gemma", "gemma2", "gpt2")}
_MODEL_TYPES |= {"qwen3moe": "qwen3_moe", "gemma3": "gemma3_text"}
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
        self._prefix = f"{architecture}."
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


def _rope_divisors(file: Model, width: int) -> Any:
    if ROPE_FACTORS not in file._tensors:
        return np.ones(width // 2)
    divisors = dequantize(file[ROPE_FACTORS]).ravel()
    if len(divisors) != width // 2 or not (divisors > 0).all():
        raise _c.ArgumentError(
            f"{ROPE_FACTORS} must hold {width // 2} positive factors; convert the model again"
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


def _experts(keys: _Keys, settings: dict[str, Any]) -> dict[str, Any]:
    chosen = keys.number("expert_used_count", least=1)
    width = keys.number("expert_feed_forward_length", 0) or settings["intermediate_size"] // chosen
    return {
        "num_experts": keys.number("expert_count", least=1),
        "num_experts_per_tok": chosen,
        "moe_intermediate_size": width,
        "norm_topk_prob": True,
    }


_OWN_SETTINGS = {"gemma2": _gemma2, "gemma3": _gemma3, "qwen3moe": _experts}


def _settings(file: Model, architecture: str, keys: _Keys) -> dict[str, Any]:
    layers, context, hidden, heads = (
        keys.number(key, least=1)
        for key in ("block_count", "context_length", "embedding_length", "attention.head_count")
    )
    if layers > len(file._tensors):
        keys.refuse("block_count")
    width = keys.number("attention.key_length", hidden // heads, least=1)
    keys.require("attention.value_length", width, width)
    keys.require("embedding_length_out", hidden, hidden)
    inner = keys.number("feed_forward_length", 0)
    settings = {
        "num_hidden_layers": layers,
        "max_position_embeddings": context,
        "hidden_size": hidden,
        "num_attention_heads": heads,
    }
    if architecture == "gpt2":
        keys.require("attention.head_count_kv", heads, heads)
        keys.require("attention.key_length", hidden // heads, width)
        for key in keys.values:
            if key.startswith("rope."):
                keys.take(key)  # It has none.
        epsilon = keys.number("attention.layer_norm_epsilon")
        return settings | {"n_inner": inner, "layer_norm_epsilon": epsilon}

    for key in (
        *("rope.dimension_count", "rope.dimension_count_swa"),
        *("attention.key_length_swa", "attention.value_length_swa"),
    ):
        keys.require(key, width, width)
    settings |= {
        "intermediate_size": inner,
        "head_dim": width,
        "num_key_value_heads": keys.number("attention.head_count_kv", heads, least=1),
        "rms_norm_eps": keys.number("attention.layer_norm_rms_epsilon"),
        "rope_parameters": _rope(keys, _rope_divisors(file, width), context),
    }
    if architecture in _LAYERS_OF_27B:
        is_27b = layers == _LAYERS_OF_27B[architecture]
        settings["query_pre_attn_scalar"] = hidden // heads if is_27b else width
    if architecture in _OWN_SETTINGS:
        settings |= _OWN_SETTINGS[architecture](keys, settings)
    return settings


def read_config(file: Model) -> Any:
    architecture = file.metadata.get("general.architecture")
    if architecture not in _MODEL_TYPES or file.metadata.get("llama.expert_count"):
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
    return AutoConfig.for_model(
        _MODEL_TYPES[architecture],
        vocab_size=file._tensors["token_embd.weight"].outputs,
        tie_word_embeddings="output.weight" not in file._tensors,
        bos_token_id=file.metadata.get("tokenizer.ggml.bos_token_id"),
        eos_token_id=stops[0] if len(stops) == 1 else stops or None,
        **settings,
    )
