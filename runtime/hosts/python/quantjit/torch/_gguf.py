"""The tensors of GGUF models, in the form that transformers has them."""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from .. import _c
from .._model import Model
from .._weights import Weights, dequantize, quantize
from ._gguf_config import ROPE_TENSORS
from ._gguf_names import target_name
from ._reading import Tensors
from ._scaling import scaled
from ._tensor import PackedTensor

# Their norms add one to their weights, which GGUF has done already.
_SHIFTED = {"gemma", "gemma2", "gemma3", "qwen3next", "qwen35", "qwen35moe"}
# By architecture: one tensor of transformers, and the two whose rows it holds.
_MERGED = {
    "gpt-oss": ("experts.gate_up_proj", "experts.gate_proj", "experts.up_proj"),
    "qwen3next": ("in_proj_qkvz.", "in_proj_qkv.", "in_proj_z."),
}

# The reverse: a stored tensor, and the two that it holds.
_SPLIT = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}


def _swapped(*sizes: int) -> Any:
    """The places of an array of such sizes, once its first two axes are swapped."""
    return np.arange(np.prod(sizes)).reshape(sizes).swapaxes(0, 1).ravel()


def _halves_apart(rows: int, heads: int) -> Any:
    """llama.cpp keeps the two rows that RoPE turns together as neighbours, and transformers half a
    head apart."""
    return np.arange(rows).reshape(heads, -1, 2).swapaxes(1, 2).ravel()


def _by_key_head(rows: int, config: Any) -> Any:
    """transformers keeps a key head's value heads together, and llama.cpp deals them out in turn.
    Theirs are the last rows."""
    keys, values = config.linear_num_key_heads, config.linear_num_value_heads
    width = config.linear_value_head_dim if rows > values else 1
    first = rows - values * width
    return np.concatenate([np.arange(first), first + _swapped(values // keys, keys, width)])


def _row_order(name: str, rows: int, architecture: str, config: Any) -> Any:
    """For each of transformers' rows, the stored one. None if they are the same."""
    if architecture == "llama" and (found := re.search(r"\.([qk])_proj\.", name)):
        heads = config.num_attention_heads if found[1] == "q" else config.num_key_value_heads
        return _halves_apart(rows, heads)
    if architecture.startswith("qwen35") and re.search(r"linear_attn\.(?!norm|out_proj)", name):
        return _by_key_head(rows, config)
    if architecture == "gpt-oss" and "gate_up_proj" in name:
        return _swapped(2, rows // 2)
    return None


def _qkvz_order(rows: int, config: Any) -> Any:
    """transformers has the q, k, v and z of one key head, and then those of the next."""
    heads = config.linear_num_key_heads
    keys = heads * config.linear_key_head_dim
    runs = np.split(np.arange(rows), [keys, 2 * keys, keys + rows // 2])
    return np.concatenate([run.reshape(heads, -1) for run in runs], axis=1).ravel()


def _with_rows(name: str, parts: Sequence[Weights], order: Any) -> Weights:
    if any(part.format != parts[0].format for part in parts):
        message = f"the parts of {name.split('.')[-2]} differ in format, so it holds floats"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        parts = [quantize(dequantize(part), "f32") for part in parts]
    rows = np.concatenate([part.data.reshape(*part.shape[:-1], -1) for part in parts], axis=-2)
    shape = *rows.shape[:-1], parts[0].shape[-1]
    return Weights(parts[0].format, shape, rows.take(order, axis=-2), order="row-major")


def _weights(file: Model, name: str, scale: str | None) -> Weights:
    if scale is None:
        # A scale that is not applied here has a place of its own, such as in a router.
        is_alone = name.removesuffix("weight") + "scale" not in file._tensors
        return file[name if is_alone else f"{name}:stored"]
    try:
        return scaled(file[f"{name}:stored"], dequantize(file[scale]).ravel())
    except _c.ArgumentError as error:
        raise _c.ArgumentError(f"{scale} cannot be applied: {error}") from None


def _halves(name: str) -> list[str]:
    stem = name.removesuffix(".weight").rpartition(".")[2]
    return [name.replace(stem, half) for half in _SPLIT.get(stem, [stem])]


def _half(name: str, both: Weights, config: Any) -> Weights:
    """The second has a row for each value head, or for each of their values."""
    rows = config.linear_num_value_heads
    rows *= config.linear_value_head_dim if re.search(r"_(qkv|z)\.", name) else 1
    return both[-rows:] if re.search(r"_[az]\.", name) else both[:-rows]


def _floats(name: str, values: Any, architecture: str) -> torch.Tensor:
    if architecture in _SHIFTED and re.search(r"(?<!linear_attn\.)norm\.weight$", name):
        values = values - 1
    elif name.endswith("A_log"):
        values = np.log(-values)
    elif name.endswith(("conv1d.weight", "shared_expert_gate.weight")):
        values = values[..., np.newaxis, :]
    return torch.from_numpy(values)


def _read(
    file: Model, config: Any, name: str, sources: Sequence[str], scales: dict[str, str]
) -> torch.Tensor:
    architecture = file.metadata["general.architecture"]
    parts = [_weights(file, source, scales.get(source)) for source in sources]
    if _halves(sources[0])[1:]:
        parts = [_half(name, parts[0], config)]

    def order_of(rows: int) -> Any:
        if name.endswith("qkvz.weight") and parts[1:]:
            return _qkvz_order(rows, config)
        return _row_order(name, rows, architecture, config)

    is_vector = file._tensors[sources[0]].dimensions == 1
    if is_vector or name.endswith(("_bias", "conv1d.weight")):
        axis = 0 if name.endswith("conv1d.weight") else -1
        arrays = [dequantize(part).ravel() if is_vector else dequantize(part) for part in parts]
        values = np.concatenate(arrays, axis)
        order = order_of(values.shape[axis])
        return _floats(name, values if order is None else values.take(order, axis), architecture)

    order = order_of(sum(part.shape[-2] for part in parts))
    weights = parts[0] if order is None else _with_rows(name, parts, order)
    if architecture.startswith("qwen35") and name.endswith("linear_attn.out_proj.weight"):
        inputs = np.argsort(_by_key_head(weights.shape[-1], config))
        weights = weights.with_input_order(inputs) if (np.diff(inputs) < 0).any() else weights
    packed = PackedTensor.of([weights])
    for source in sources:
        file._release(source)
    return packed


def _scale_names(file: Model, has_target: Callable[[str], object]) -> dict[str, str]:
    """By weight: the tensor that llama.cpp multiplies its products by. Look-ups have none."""
    return {
        name: scale
        for name, info in file._tensors.items()
        if info.dimensions > 1
        and not name.endswith("_embd.weight")
        and (scale := name.removesuffix("weight") + "scale") in file._tensors
        and not has_target(scale)
    }


def _is_idle(name: str, file: Model, config: Any) -> bool:
    """An input's scale serves only to round activations, and some layers only draft tokens."""
    blocks = file.metadata[f"{file.metadata['general.architecture']}.block_count"]
    layer = re.match(r"blk\.(\d+)\.", name)
    drafts = layer is not None and config.num_hidden_layers <= int(layer[1]) < blocks
    return drafts or name.endswith(".input_scale")


def read_gguf(file: Model, config: Any) -> Tensors:
    architecture = file.metadata["general.architecture"]
    target_of = partial(target_name, architecture=architecture)
    scales = _scale_names(file, target_of)
    applied = {*scales.values(), *ROPE_TENSORS.get(architecture, ())}
    sources: dict[str, list[str]] = {}
    for name in file._tensors:
        if name in applied or _is_idle(name, file, config):
            continue
        for target in map(target_of, _halves(name)):
            if target is None or target in sources:
                raise _c.ArgumentError(
                    f"transformers has no place for {name}; run this model with quantjit-run"
                )
            sources[target] = [name]
    if architecture in _MERGED:
        whole, *halves = _MERGED[architecture]
        for first in list(sources):
            names = [first.replace(halves[0], half) for half in (whole, halves[1])]
            if halves[0] in first and names[1] in sources:
                sources[names[0]] = sources.pop(first) + sources.pop(names[1])
    return Tensors(
        {name: partial(_read, file, config, name, own, scales) for name, own in sources.items()}
    )
