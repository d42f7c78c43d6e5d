"""Which modules have a packed counterpart, and how to make it."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel
from transformers.integrations import moe
from transformers.pytorch_utils import Conv1D

from .._product import Activations
from .._weights import Weights
from ._layout import VERSION
from ._modules import Embedding, Linear, Packed

METHOD = "quantjit"


def is_linear(module: nn.Module) -> bool:
    """A subclass may compute something else, or have its weight read by its parent."""
    return type(module) in (nn.Linear, Conv1D, Linear)


def is_embedding(module: nn.Module) -> bool:
    is_known = type(module) is nn.Embedding or type(module).__name__.endswith("ScaledWordEmbedding")
    return isinstance(module, Embedding) or (is_known and module.max_norm is None)


def is_experts(module: Any) -> bool:
    """Whether it is transformers' usual down(activation(gate(x)) * up(x))."""
    return (
        getattr(type(module), "_apply_gate", None) is moe._default_apply_gate
        and module.has_gate
        and module.is_concatenated
        and not (module.has_bias or module.is_transposed)
    )


def shape_of(module: Any) -> tuple[int, ...]:
    """Of a linear module or an embedding, as (out, in)."""
    if isinstance(module, Packed):
        return module.shape
    return tuple(module.weight.shape[:: -1 if isinstance(module, Conv1D) else 1])


def packed_like(module: Any, weights: Weights | Packed, act: Activations) -> Packed:
    if is_linear(module):
        return Linear(weights, module.bias, act=act).train(module.training)
    if isinstance(module, Embedding):
        dtype, scale = module.scale.dtype, float(module.scale)
    else:
        dtype, scale = module.weight.dtype, float(getattr(module, "embed_scale", 1))
    return Embedding(weights, dtype=dtype, scale=scale).train(module.training)


def mark_as_packed(model: torch.nn.Module) -> None:
    """So that what save_pretrained writes says who can read it."""
    if isinstance(model, PreTrainedModel):
        model.config.quantization_config = {"quant_method": METHOD, "version": VERSION}
