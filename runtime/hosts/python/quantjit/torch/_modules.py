"""Modules for those who build a model from packed weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from transformers.integrations import moe

from .._product import Activations
from .._weights import Weights
from . import _experts
from ._layers import store_as_arrays
from ._tensor import PackedTensor, frozen


class Linear(nn.Linear):
    """x @ weights.T + bias, in the type of x. The weights are frozen."""

    def __init__(
        self, weights: Weights, bias: torch.Tensor | None = None, *, act: Activations = "auto"
    ) -> None:
        outputs, inputs = weights.shape
        super().__init__(inputs, outputs, bias=False, device="meta")
        self.weight = frozen(PackedTensor.of([weights], act))
        if bias is not None:
            self.bias = bias if isinstance(bias, nn.Parameter) else nn.Parameter(bias)
        store_as_arrays(self)


class Embedding(nn.Embedding):
    """Rows of the weights, times `scale`, in `dtype` or what the module is later cast to."""

    def __init__(
        self, weights: Weights, *, dtype: torch.dtype = torch.float32, scale: float = 1
    ) -> None:
        count, width = weights.shape
        super().__init__(count, width, device="meta")
        self.weight = frozen(PackedTensor.of([weights], dtype=dtype))
        self.scale = scale
        store_as_arrays(self)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input) * self.scale


class Experts(nn.Module):
    """Gated experts, called as those of transformers. Each of the weights is (experts, out, in)."""

    has_gate, has_bias, has_post_expert_norm = True, False, False
    is_concatenated, is_transposed, _is_expert_parallel = True, False, False
    _apply_gate = moe._default_apply_gate
    forward = _experts.forward

    def __init__(
        self,
        gate: Weights,
        up: Weights,
        down: Weights,
        activation: Callable[[torch.Tensor], torch.Tensor],
        *,
        act: Activations = "auto",
    ) -> None:
        super().__init__()
        self.gate_up_proj = frozen(PackedTensor.of([gate, up], act))
        self.down_proj = frozen(PackedTensor.of([down], act))
        self.num_experts, self.act_fn = up.shape[0], activation
        store_as_arrays(self)


class ScaledActivation(nn.Module):
    """AWQ divides an activation's results by what it multiplied the next layer's weights by."""

    def __init__(self, act: nn.Module, scales: torch.Tensor) -> None:
        super().__init__()
        self.act = act
        self.scales = frozen(scales)

    def forward(self, x: torch.Tensor) -> Any:
        return self.act(x) / self.scales
