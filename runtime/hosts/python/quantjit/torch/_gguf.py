"""GGUF models, as transformers' configs and names."""

import math
import re
from typing import Any

import numpy as np
import torch
from transformers import AutoConfig
from transformers.integrations.ggml import GGUF_CONFIG_DEFAULTS_MAPPING, GGUF_CONFIG_MAPPING
from transformers.modeling_gguf_pytorch_utils import (
    TENSOR_PROCESSORS,
    TensorProcessor,
    get_gguf_hf_weights_map,
)

from .. import _c
from .._model import Model
from .._weights import Weights, dequantize
from ._filling import Filler

# By GGUF's architecture: transformers' model type, and its map of keys.
_FAMILIES = {
    "llama": ("llama", "llama"),
    "qwen2": ("qwen2", "qwen2"),
    "qwen3": ("qwen3", "qwen3"),
    "qwen3moe": ("qwen3_moe", "qwen3_moe"),
    "gemma": ("gemma", "qwen3"),
    "gemma2": ("gemma2", "gemma2"),
    "gemma3": ("gemma3_text", "gemma3"),
    "gpt2": ("gpt2", "gpt2"),
}
# Those that the maps lack.
_FURTHER_KEYS = {
    "attention.key_length": "head_dim",
    "expert_feed_forward_length": "moe_intermediate_size",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
}
_FACTORS = "rope_freqs.weight"
# Only the 27B models scale their queries by another width than a head's. They have so many layers.
_LAYERS_OF_27B = {"gemma2": 46, "gemma3": 62}


def _llama3_scaling(factors: Any, base: float) -> dict[str, Any]:
    """GGUF keeps only the factors that these parameters give."""
    most, low, high, trained = float(factors.max()), 1.0, 4.0, 8192
    turns = trained / (2 * math.pi) * base ** -(np.arange(len(factors)) / len(factors))
    blend = np.clip((turns - low) / (high - low), 0, 1)
    if not np.allclose(factors, 1 / ((1 - blend) / most + blend), rtol=1e-4):
        raise _c.ArgumentError(
            f"{_FACTORS} is not Llama 3's scaling; use the model's safetensors checkpoint"
        )
    lengths = {"original_max_position_embeddings": trained}
    return {
        "rope_type": "llama3",
        "factor": most,
        "low_freq_factor": low,
        "high_freq_factor": high,
    } | lengths


def _rope_scaling(file: Model, own: dict[str, Any]) -> dict[str, Any] | None:
    kind = own.get("rope.scaling.type", "none")
    if _FACTORS in file:
        return _llama3_scaling(dequantize(file[_FACTORS]).ravel(), own["rope.freq_base"])
    if kind == "none":
        return None
    scaling = {"rope_type": kind, "factor": own["rope.scaling.factor"]}
    if kind == "yarn":
        return scaling | {
            "original_max_position_embeddings": own["rope.scaling.original_context_length"]
        }
    if kind != "linear":
        raise _c.ArgumentError(
            f"rope.scaling.type is {kind!r}; use the model's safetensors checkpoint"
        )
    return scaling


def read_config(file: Model) -> Any:
    architecture = file.metadata.get("general.architecture")
    if architecture not in _FAMILIES or file.metadata.get("llama.expert_count"):
        raise _c.ArgumentError(
            f"this GGUF model of the architecture {architecture!r} has no map to transformers, as "
            f"{', '.join(_FAMILIES)} have; use its safetensors checkpoint, or quantjit-run"
        )
    model_type, family = _FAMILIES[architecture]
    prefix = f"{architecture}."
    own = {
        key.removeprefix(prefix): file.metadata[key]
        for key in file.metadata
        if key.startswith(prefix)
    }
    settings = dict(GGUF_CONFIG_DEFAULTS_MAPPING.get(family, {}))
    for key, name in (GGUF_CONFIG_MAPPING[family] | _FURTHER_KEYS).items():
        if key in own and isinstance(name, str):
            settings[name] = own[key]
    for token in ("bos", "eos"):
        settings[f"{token}_token_id"] = file.metadata.get(f"tokenizer.ggml.{token}_token_id")
    settings["vocab_size"] = file._tensors["token_embd.weight"].outputs
    settings["tie_word_embeddings"] = "output.weight" not in file._tensors
    if scaling := _rope_scaling(file, own):
        settings["rope_scaling"] = scaling
    if architecture == "gpt2":
        settings["n_positions"], settings["n_inner"] = (
            settings.pop("n_ctx"),
            settings.pop("feed_forward_length"),
        )
    if architecture in _LAYERS_OF_27B:
        is_27b = own["block_count"] == _LAYERS_OF_27B[architecture]
        width = (
            own["embedding_length"] // own["attention.head_count"]
            if is_27b
            else settings["head_dim"]
        )
        settings["query_pre_attn_scalar"] = width
    return AutoConfig.for_model(model_type, **settings)


def _halves_apart(rows: Any, heads: int) -> Any:
    """llama.cpp keeps the two rows that RoPE turns together as neighbours, and transformers half a
    head apart."""
    return rows.reshape(heads, -1, 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _target_names(model: Any, architecture: str) -> dict[str, str]:
    processor = TENSOR_PROCESSORS.get(architecture, TensorProcessor)(config=model.config.to_dict())
    names: dict[str, str] = get_gguf_hf_weights_map(model, processor)
    for path, _ in model.named_modules():
        if layer := re.fullmatch(r".*\.(\d+)\.mlp\.experts", path):
            names |= {
                f"blk.{layer[1]}.ffn_{role}_exps.weight": f"{path}.{role}.weight"
                for role in ("gate", "up", "down")
            }
    return names


def fill_from_gguf(filler: Filler, file: Model) -> None:
    architecture, config = file.metadata["general.architecture"], filler.model.config
    targets = _target_names(filler.model, architecture)
    turned = (
        {"attn_q": config.num_attention_heads, "attn_k": config.num_key_value_heads}
        if architecture == "llama"
        else {}
    )
    # The largest come first, which keeps the peak of memory low.
    for name, info in sorted(file._tensors.items(), key=lambda item: -item[1].size):
        if name == _FACTORS:
            continue
        if name not in targets:
            raise _c.ArgumentError(
                f"transformers has no place for {name}; run this model with quantjit-run"
            )
        weights, heads = file[name], turned.get(name.split(".")[-2])
        if info.dimensions == 1:
            values = dequantize(weights).ravel()
            # Gemma's norms add one to their weights, which GGUF has done already.
            values -= architecture.startswith("gemma") and name.endswith("norm.weight")
            filler.put_floats(
                targets[name], torch.from_numpy(_halves_apart(values, heads) if heads else values)
            )
            continue
        if heads:
            rows = _halves_apart(weights.data.reshape(info.outputs, -1), heads)
            weights = Weights(weights.format, weights.shape, rows, order="row-major")
        filler.put_packed(targets[name], weights)
        file._release(name)
