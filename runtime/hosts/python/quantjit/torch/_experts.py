"""transformers' experts on packed weights, as its implementation "quantjit"."""

from typing import Any

import torch
from transformers.integrations import moe

from .._product import Gating
from .._weights import matmul_wt
from . import _ops
from ._gating import GATINGS
from ._tensor import PackedTensor, autocast, product
from ._threads import context

IMPLEMENTATION = "quantjit"


def _fused_gating(module: Any) -> Gating | None:
    """None unless the module's gate is the usual activation(gate) * up."""
    is_usual = (
        module.has_gate
        and not module.has_bias
        and len(module.gate_up_proj.parts) == 2
        and getattr(module._apply_gate, "__func__", None) is moe._default_apply_gate
    )
    return GATINGS.get(type(module.act_fn)) if is_usual else None


def _project(module: Any, name: str, x: torch.Tensor, chosen: torch.Tensor) -> torch.Tensor:
    """A row for each choice."""
    y: torch.Tensor = product(x, getattr(module, name), None, chosen).flatten(0, 1)
    return y + getattr(module, f"{name}_bias")[chosen.flatten()] if module.has_bias else y


def _hidden(module: Any, x: torch.Tensor, chosen: torch.Tensor) -> Any:
    if not _ops.is_watched(x) and (gating := _fused_gating(module)):
        both = module.gate_up_proj
        gate, up = (part.weights for part in both.parts)
        return _ops.multiply(autocast(x), up, None, chosen, both.act, (gate, gating)).flatten(0, 1)
    if module.has_gate:
        return module._apply_gate(_project(module, "gate_up_proj", x, chosen))
    return module.act_fn(_project(module, "up_proj", x, chosen))


def _can_sum_at_once(module: Any, hidden: torch.Tensor, factors: torch.Tensor) -> bool:
    return not (
        module.has_post_expert_norm
        or module.has_bias
        or len(module.down_proj.parts) != 1
        or _ops.is_watched(hidden)
        or _ops.is_watched(factors)
    )


def _weighted_sum(
    module: Any, hidden: torch.Tensor, chosen: torch.Tensor, factors: torch.Tensor
) -> Any:
    """In float32, and without a row for each choice."""
    return matmul_wt(
        autocast(hidden).reshape(*chosen.shape, hidden.shape[-1]),
        module.down_proj.parts[0].weights,
        act=module.down_proj.act,
        context=context(),
        experts=chosen[..., None],
        factors=factors,
    )


def forward(
    module: Any, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> Any:
    first = module.gate_up_proj if module.has_gate else module.up_proj
    if not (isinstance(first, PackedTensor) and isinstance(module.down_proj, PackedTensor)):
        return moe.auto_experts_forward(module, hidden_states, top_k_index, top_k_weights)
    hidden = _hidden(module, hidden_states, top_k_index)
    if _can_sum_at_once(module, hidden, top_k_weights):
        return _weighted_sum(module, hidden, top_k_index, top_k_weights).to(hidden_states.dtype)
    results = _project(module, "down_proj", hidden, top_k_index.reshape(-1, 1))
    if module.has_post_expert_norm:
        results = module._apply_post_expert_norm(results, top_k_index.flatten())
    weighted = results.view(*top_k_index.shape, results.shape[-1]) * top_k_weights.unsqueeze(-1)
    return weighted.sum(-2).to(hidden_states.dtype)


moe.ExpertsInterface.register(IMPLEMENTATION, forward)
