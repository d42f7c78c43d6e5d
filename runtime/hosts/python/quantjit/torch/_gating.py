"""The gate, the activation and the up projection of an MLP, as one product."""

import functools
import inspect
import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers.activations import ACT2FN

from .._product import Gating
from . import _ops
from ._shortcuts import mark, own_forward, wrap_forward
from ._tensor import PackedTensor, autocast

GATINGS: dict[type, Gating] = {
    type(ACT2FN["silu"]): "silu",
    type(ACT2FN["swish"]): "silu",
    type(ACT2FN["gelu"]): "gelu",
    type(ACT2FN["gelu_pytorch_tanh"]): "gelu-tanh",
}


class _Term:
    """Stands for a tensor, and spells out what was done to it. It allows only multiplying."""

    def __init__(self, operation: str, *operands: "_Term") -> None:
        self.text: str = f"{operation}({', '.join(operand.text for operand in operands)})"

    def __mul__(self, other: "_Term") -> "_Term":
        return _Term("*", self, other)

    def __bool__(self) -> bool:
        raise TypeError("the code depends on values")

    __eq__ = None  # type: ignore[assignment]


class _Roles(NamedTuple):
    gate: str
    activation: str
    up: str
    down: str


def _names_in(function: Any) -> tuple[str, ...]:
    """The attributes and globals that it uses. A closure could read anything, and gives none."""
    return (
        function.__code__.co_names
        if inspect.isfunction(function) and not function.__closure__
        else ()
    )


@functools.cache
def _roles_in(forward: Callable[..., Any]) -> _Roles | None:
    """The names of four children, if `forward` is down(activation(gate(x)) * up(x)) and no more.

    It runs on symbols, so no test input can miss a clamp. It must use no other name, so no setting
    can change it later.
    """
    children = {name: functools.partial(_Term, name) for name in _names_in(forward)}
    if len(children) != len(_Roles._fields):
        return None
    x = _Term("x")
    try:
        result = forward(SimpleNamespace(**children), x).text
    except Exception:
        return None
    for roles in map(_Roles._make, itertools.permutations(children)):
        gate, activation, up, down = (children[name] for name in roles)
        gated, raised = activation(gate(x)), up(x)
        if result in (down(gated * raised).text, down(raised * gated).text):
            return roles
    return None


def _is_unobserved(module: nn.Module) -> bool:
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def _plain_weight(layer: Any) -> PackedTensor | None:
    """None if calling the layer would do more than a product, as an adapter or a hook does."""
    if type(layer) is not nn.Linear or not _is_unobserved(layer):
        return None
    weight, bias = layer._parameters.get("weight"), layer._parameters.get("bias", True)
    if not isinstance(weight, PackedTensor) or bias is not None:
        return None
    is_trained = torch.is_grad_enabled() and weight.requires_grad
    return None if is_trained or weight.is_transposed or len(weight.parts) > 1 else weight


def _fused(module: Any, roles: _Roles, x: torch.Tensor) -> Any:
    """None if the module's own code must run. Anything may have changed since the last call."""
    if (
        _ops.is_watched(x)
        or torch._C._is_torch_function_mode_enabled()
        or nn.modules.module._has_any_global_hook()  # type: ignore[no-untyped-call]
    ):
        return None
    gate_layer, activation, up_layer, down = map(module._modules.get, roles)
    gate, up = _plain_weight(gate_layer), _plain_weight(up_layer)
    gating = GATINGS.get(type(activation))
    if gate is None or up is None or down is None or not (gating and _is_unobserved(activation)):
        return None
    if (gate.act, gate.parts[0].shape) != (up.act, up.parts[0].shape):
        return None
    return down(_ops.multiply(autocast(x), up.packed, None, None, up.act, (gate.packed, gating)))


def _forward(own: Callable[..., Any], module: nn.Module, *arguments: Any, **options: Any) -> Any:
    roles = _roles_in(own) if len(arguments) == 1 and not options else None
    y = _fused(module, roles, arguments[0]) if roles else None
    return own(module, *arguments, **options) if y is None else y


def _install(kind: type[nn.Module]) -> None:
    wrap_forward(kind, _forward)


def serve_gated_layers(model: nn.Module) -> None:
    for module in model.modules():
        forward = own_forward(type(module))
        # Only code that names nothing but its module's children is safe to try.
        if module._modules.keys() >= set(_names_in(forward)) and _roles_in(forward):
            mark(module, _install, type(module))
