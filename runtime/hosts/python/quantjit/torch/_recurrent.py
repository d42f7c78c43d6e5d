"""The delta rule and the convolution of transformers' gated delta nets, on quantjit's kernels.

Such a layer calls functions of its file. Those are wrapped, and do as before unless the layer that
calls them is a packed model's.
"""

import functools
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch

from .._recurrent import convolve, delta_rule
from ._ops import is_watched
from ._shortcuts import mark, wrap_forward
from ._threads import context

_LAYERS = ("Qwen3NextGatedDeltaNet", "Qwen3_5GatedDeltaNet", "Qwen3_5MoeGatedDeltaNet")
_is_in_packed_layer = ContextVar("is_in_packed_layer", default=False)


def _can_take(x: torch.Tensor, others: tuple[Any, ...], options: dict[str, Any]) -> bool:
    """Gradients, and sequences that are packed into one, are left to torch."""
    return (
        x.is_cpu
        and x.dtype != torch.float64
        and not any(is_watched(x, other) for other in others)
        and all(options.get(name) is None for name in ("cu_seqlens", "seq_idx"))
    )


def _unit_rows(x: torch.Tensor) -> torch.Tensor:
    x = x.float()
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def _delta_rule(
    q: Any, k: Any, v: Any, *, g: Any, beta: Any, initial_state: Any, **options: Any
) -> Any:
    (sequences, _, heads, channels), width = v.shape, k.shape[-1]
    is_fast = width % 16 == 0 and width <= 512 and channels % 4 == 0
    if not (is_fast and _can_take(v, (q, k, g, beta, initial_state), options)):
        return None
    if options.get("use_qk_l2norm_in_kernel"):
        q, k = _unit_rows(q), _unit_rows(k)
    # transformers has the two axes of a state the other way round, and may keep the old one.
    state = torch.empty((sequences, heads, channels, width), dtype=torch.float32)
    state.zero_() if initial_state is None else state.copy_(initial_state.mT)
    y = delta_rule(q, k, v, g, beta, state, context=context())
    return y.to(v.dtype), state.mT if options.get("output_final_state") else None


def _convolve(x: Any, weight: Any, bias: Any, *, activation: Any, **options: Any) -> Any:
    channels, taps = weight.shape
    is_usual = 2 <= taps <= 4 and activation in (None, "silu") and "dilation" not in options
    if not (is_usual and _can_take(x, (weight, bias), options)):
        return None
    state = torch.zeros((len(x), channels, taps - 1), dtype=torch.float32)
    y = convolve(x.mT, weight, state, bias=bias, silu=bool(activation), context=context())
    return y.to(x.dtype).mT


def _convolve_next(x: Any, state: Any, weight: Any, bias: Any, *, activation: Any) -> Any:
    """For one token, a sum along the taps takes a fraction of the time of torch's convolution."""
    is_usual = x.shape[-1] == 1 and state.shape[1:] == weight.shape and activation == "silu"
    if not (is_usual and _can_take(x, (state, weight, bias), {})):
        return None
    state.copy_(torch.cat([state[..., 1:], x], -1))
    y = (state.float() * weight).sum(-1)
    return torch.nn.functional.silu(y if bias is None else y + bias).to(x.dtype)[..., None]


def _preferring(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    def either(*arguments: Any, **options: Any) -> Any:
        is_ours = not torch.compiler.is_compiling() and _is_in_packed_layer.get()
        result = ours(*arguments, **options) if is_ours else None
        return theirs(*arguments, **options) if result is None else result

    return either


@functools.cache
def _wrap_functions_of(file: str) -> None:
    functions = vars(sys.modules[file])
    ours: dict[str, Callable[..., Any]] = {
        "torch_chunk_gated_delta_rule": _delta_rule,
        "torch_recurrent_gated_delta_rule": _delta_rule,
        "causal_conv1d_fn": _convolve,
        "causal_conv1d_update": _convolve_next,
    }
    for name in ours.keys() & functions.keys():
        functions[name] = _preferring(ours[name], functions[name])


def _forward(own: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    before = _is_in_packed_layer.set(True)
    try:
        return own(*arguments, **options)
    finally:
        _is_in_packed_layer.reset(before)


def _install(kind: type[torch.nn.Module]) -> None:
    _wrap_functions_of(kind.__module__)
    wrap_forward(kind, _forward)


def serve_recurrent_layers(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if type(layer).__name__ in _LAYERS:
            mark(layer, _install, type(layer))
