"""The tensors of GGUF models, under transformers' names."""

import re
from typing import Any

import torch
from transformers.modeling_gguf_pytorch_utils import (
    TENSOR_PROCESSORS,
    TensorProcessor,
    get_gguf_hf_weights_map,
)

from .. import _c
from .._model import Model
from .._weights import Weights, dequantize
from ._filling import Filler
from ._gguf_config import ROPE_FACTORS
from ._gguf_tokens import suppressed_tokens
from ._scaling import scaled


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


def _scale_names(file: Model) -> dict[str, str]:
    """By weight: the tensor that llama.cpp multiplies its products by. Look-ups have none."""
    return {
        name: scale
        for name, info in file._tensors.items()
        if info.dimensions > 1
        and not name.endswith("_embd.weight")
        and (scale := name.removesuffix("weight") + "scale") in file._tensors
    }


def _with_scale(file: Model, name: str, scale: str) -> Weights:
    weights, factors = file[f"{name}:stored"], dequantize(file[scale]).ravel()
    try:
        return scaled(weights, factors)
    except _c.ArgumentError as error:
        raise _c.ArgumentError(f"{scale} cannot be applied: {error}") from None


def fill_from_gguf(filler: Filler, file: Model) -> None:
    architecture, config = file.metadata["general.architecture"], filler.model.config
    targets = _target_names(filler.model, architecture)
    turned = (
        {"attn_q": config.num_attention_heads, "attn_k": config.num_key_value_heads}
        if architecture == "llama"
        else {}
    )
    scales = _scale_names(file)
    applied = {*scales.values(), *([ROPE_FACTORS] if architecture == "llama" else [])}
    # An input's scale serves only to round activations.
    names = [
        name for name in file._tensors if not (name in applied or name.endswith(".input_scale"))
    ]
    if unknown := next((name for name in names if name not in targets), None):
        raise _c.ArgumentError(
            f"transformers has no place for {unknown}; run this model with quantjit-run"
        )
    # The largest come first, which keeps the peak of memory low.
    for name in sorted(names, key=lambda name: -file._tensors[name].size):
        info = file._tensors[name]
        weights = _with_scale(file, name, scales[name]) if name in scales else file[name]
        heads = turned.get(name.split(".")[-2])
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
    if filler.model.can_generate():
        filler.model.generation_config.suppress_tokens = suppressed_tokens(file) or None
