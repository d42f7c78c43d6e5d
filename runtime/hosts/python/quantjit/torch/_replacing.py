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
from ._modules import Embedding, Experts, Linear, Packed

METHOD = "quantjit"
_PLAIN_NAMES = {"super", "forward", "embed_scale", "to", "weight", "dtype"}
_HOOKS = [name for name in vars(nn.Module()) if name.endswith("_hooks")]


def _is_scaled_embedding(kind: Any) -> bool:
    """transformers has a class for each model. All but a few only multiply by `embed_scale`."""
    return (
        kind.__module__.startswith("transformers.models.")
        and kind.__name__.endswith("ScaledWordEmbedding")
        and kind.__bases__ == (nn.Embedding,)
        and set(kind.forward.__code__.co_names) <= _PLAIN_NAMES
    )


def _is_usual_experts(module: Any) -> bool:
    """Whether it is transformers' usual down(activation(gate(x)) * up(x))."""
    kind = type(module)
    return bool(
        getattr(kind, "_apply_gate", None) is moe._default_apply_gate
        and kind.forward.__code__.co_filename == moe.__file__
        and module.has_gate
        and module.is_concatenated
        and not (module.has_bias or module.is_transposed or module.has_post_expert_norm)
    )


def _has_experts(module: Any) -> bool:
    return isinstance(module, Experts) or hasattr(type(module), "_apply_gate")


def has_matrices(module: Any) -> bool:
    """Whether it is a layer of a kind that is packed, unless it has an obstacle."""
    kinds = nn.Linear, Conv1D, nn.Embedding, Linear, Embedding
    return isinstance(module, kinds) or _has_experts(module)


def obstacle(module: Any) -> str | None:
    """Why a packed module would not do all that this layer does."""
    kind = type(module)
    is_ours = kind in (Linear, Embedding, Experts)
    is_known = is_ours or kind in (nn.Linear, Conv1D, nn.Embedding)
    if not (is_known or _is_scaled_embedding(kind) or _is_usual_experts(module)):
        return f"{kind.__name__} may compute more than a packed module"
    if any(getattr(module, hooks) for hooks in _HOOKS):
        return "it has hooks"
    if overridden := [name for name in vars(module) if callable(getattr(kind, name, None))]:
        return f"it has its own {overridden[0]}"
    if getattr(module, "max_norm", None) is not None:
        return "it has a max_norm"
    if is_ours:
        return None
    matrices = {"gate_up_proj", "down_proj"} if _has_experts(module) else {"weight"}
    members = module._parameters.keys() | module._buffers.keys() | module._modules.keys()
    if more := members - matrices - {"bias", "act_fn", "embed_scale"}:
        return f"it also has {min(more)}"
    if any(type(module._parameters.get(name)) is not nn.Parameter for name in matrices):
        return "its weights are no plain parameter"
    return None


def is_linear(module: Any) -> bool:
    return isinstance(module, nn.Linear | Conv1D | Linear) and not obstacle(module)


def is_embedding(module: Any) -> bool:
    return isinstance(module, nn.Embedding | Embedding) and not obstacle(module)


def is_experts(module: Any) -> bool:
    """Of those that are still floats."""
    return _has_experts(module) and not isinstance(module, Experts) and not obstacle(module)


def shape_of(module: Any) -> tuple[int, ...]:
    """Of a linear module or an embedding, as (out, in)."""
    if isinstance(module, Packed):
        return module.shape
    return tuple(module.weight.shape[:: -1 if isinstance(module, Conv1D) else 1])


def _scale_of(embedding: Any) -> float:
    if isinstance(embedding, Embedding):
        return float(embedding.scale)
    return 1 if type(embedding) is nn.Embedding else float(embedding.embed_scale)


def packed_like(module: Any, weights: Weights | Packed, act: Activations) -> Packed:
    dtype = (module.float_type if isinstance(module, Packed) else module.weight).dtype
    packed: Packed
    if is_linear(module):
        packed = Linear(weights, module.bias, act=act)
        packed.float_type = torch.empty(0, dtype=dtype)
    else:
        packed = Embedding(weights, dtype=dtype, scale=_scale_of(module))
    # The model may read these, such as an embedding's padding_idx.
    for name in vars(module).keys() - vars(packed).keys():
        setattr(packed, name, vars(module)[name])
    for name in module._buffers.keys() - packed._buffers.keys():
        is_stored = name not in module._non_persistent_buffers_set
        packed.register_buffer(name, module._buffers[name], persistent=is_stored)
    if isinstance(module, Conv1D):
        packed.reads_transposed = True
    return packed.train(module.training)


def mark_as_packed(model: torch.nn.Module) -> None:
    """So that what save_pretrained writes says who can read it."""
    if isinstance(model, PreTrainedModel):
        model.config.quantization_config = {"quant_method": METHOD, "version": VERSION}
