"""The custom operations, which autograd and torch.compile can follow."""

import ctypes
import math
from typing import Any, get_args

import torch
from torch.autograd import forward_ad

from .. import _c
from .._product import Activations, Gating
from .._weights import Weights, dequantize
from ._layout import Part
from ._threads import context

_FLOAT_TYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
_MODES = {name: number for number, name in enumerate(get_args(Activations))}
_GATINGS = {name: number for number, name in enumerate(get_args(Gating), 1)}
# A backward pass expands so many weights at a time.
_EXPANDED_WEIGHTS = 1 << 22


def is_watched(x: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    """Whether torch must see an operation. Otherwise its dispatcher only costs time."""
    return (
        torch.compiler.is_compiling()
        or type(x) is not torch.Tensor
        or (
            torch.is_grad_enabled()
            and (x.requires_grad or (bias is not None and bias.requires_grad))
        )
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state() is not None
        or torch._C._len_torch_dispatch_stack() != 0
    )


def multiply(
    x: torch.Tensor,
    weights: Weights,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    act: str,
    gate: tuple[Weights, Gating] | None = None,
) -> torch.Tensor:
    """As quantjit.matmul_wt, with less to do for each call."""
    outputs, inputs = weights.shape[-2:]
    *rows, width = x.shape or [None]
    kind = _FLOAT_TYPES.get(x.dtype)
    if kind is None or width != inputs or not x.is_cpu:
        raise _c.ArgumentError(
            f"x is {x.dtype} of shape {tuple(x.shape)} on {x.device}; give float32, float16 or "
            f"bfloat16 of shape (..., {inputs}) on the CPU"
        )
    x = x.contiguous()
    call = _c.Matmul()
    call.weights, call.m = weights._handle.address, math.prod(rows)
    call.activations = _MODES[act] if act in _MODES else _c.choose("act", tuple(_MODES), act)
    if experts is not None:
        if list(experts.shape[:-1]) != rows or not experts.is_cpu:
            raise _c.ArgumentError(
                f"experts has shape {tuple(experts.shape)}; give some for each of x's rows"
            )
        experts = experts.to(torch.int32).contiguous()
        rows = list(experts.shape)
        call.chosen, call.experts = rows[-1], experts.data_ptr()
        call.experts_length = experts.numel()
    if bias is not None:
        bias = bias.to("cpu", torch.float32).contiguous()
        call.bias, call.bias_length = bias.data_ptr(), bias.numel()
    if gate is not None:
        call.gate, call.gating = gate[0]._handle.address, _GATINGS[gate[1]]
    y = x.new_empty((*rows, outputs))
    call.x_length, call.y_length = x.numel(), y.numel()
    if kind == 0:
        call.x, call.y = x.data_ptr(), y.data_ptr()
    else:
        call.x16, call.y16, call.x_type, call.y_type = x.data_ptr(), y.data_ptr(), kind, kind
    context()._run("qj_matmul_wt", call)
    return y


def look_up(ids: torch.Tensor, weights: Weights, dtype: torch.dtype) -> torch.Tensor:
    count, width = weights.shape
    if ids.is_floating_point():
        raise TypeError(f"ids holds {ids.dtype}; give integers")
    wanted = ids.flatten().tolist()
    if strays := [row for row in wanted if not 0 <= row < count]:
        raise IndexError(f"there is no row {strays[0]}; this embedding has {count}")
    rows = (ctypes.c_int32 * len(wanted))(*wanted)
    y = ids.new_empty((*ids.shape, width), dtype=torch.float32, device="cpu")
    _c.call("qj_weights_look_up", weights._handle, rows, len(rows), y.data_ptr(), y.numel())
    return y.to(dtype)


def _times_weights(gradient: torch.Tensor, matrix: Weights) -> torch.Tensor:
    outputs, inputs = matrix.shape
    step = max(_EXPANDED_WEIGHTS // max(inputs, 1), 1)
    result = torch.zeros((len(gradient), inputs), dtype=torch.float32)
    for first in range(0, outputs, step):
        part = torch.from_numpy(dequantize(matrix[first : first + step]))
        result.addmm_(gradient[:, first : first + step].float(), part)
    return result


@torch.library.custom_op("quantjit::product", mutates_args=(), device_types="cpu")
def product(
    x: torch.Tensor,
    blocks: torch.Tensor,
    layout: str,
    input_order: torch.Tensor | None,
    bias: torch.Tensor | None,
    experts: torch.Tensor | None,
    outputs: int,
    act: str,
) -> torch.Tensor:
    return multiply(x, Part(blocks, layout, input_order).weights, bias, experts, act)


@product.register_fake
def _(
    x: Any,
    blocks: Any,
    layout: Any,
    input_order: Any,
    bias: Any,
    experts: Any,
    outputs: int,
    act: Any,
) -> Any:
    return x.new_empty((*(x.shape[:-1] if experts is None else experts.shape), outputs))


@torch.library.custom_op("quantjit::input_gradient", mutates_args=(), device_types="cpu")
def input_gradient(
    gradient: torch.Tensor,
    blocks: torch.Tensor,
    layout: str,
    input_order: torch.Tensor | None,
    experts: torch.Tensor | None,
    inputs: int,
) -> torch.Tensor:
    weights = Part(blocks, layout, input_order).weights
    rows = gradient.reshape(-1, gradient.shape[-1])
    if experts is None:
        return _times_weights(rows, weights).view(*gradient.shape[:-1], inputs).to(gradient.dtype)
    result = torch.zeros((len(rows), inputs), dtype=torch.float32)
    for expert in set(experts.flatten().tolist()) - {-1}:
        chosen = experts.flatten() == expert
        result[chosen] = _times_weights(rows[chosen], weights[expert])
    return result.view(*experts.shape, inputs).sum(-2).to(gradient.dtype)


@input_gradient.register_fake
def _(gradient: Any, blocks: Any, layout: Any, input_order: Any, experts: Any, inputs: int) -> Any:
    return gradient.new_empty((*gradient.shape[: -1 if experts is None else -2], inputs))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, blocks, ctx.layout, input_order, _, experts, *_ = inputs
    ctx.inputs = x.shape[-1]
    ctx.save_for_backward(blocks, input_order, experts)


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    blocks, input_order, experts = ctx.saved_tensors
    of_x = of_bias = None
    if ctx.needs_input_grad[0]:
        of_x = input_gradient(gradient, blocks, ctx.layout, input_order, experts, ctx.inputs)
    if ctx.needs_input_grad[4]:
        of_bias = gradient.reshape(-1, gradient.shape[-1]).sum(0)
    return of_x, None, None, None, of_bias, None, None, None


product.register_autograd(_backward, setup_context=_remember)


@torch.library.custom_op("quantjit::rows", mutates_args=(), device_types="cpu")
def rows_at(
    ids: torch.Tensor,
    blocks: torch.Tensor,
    layout: str,
    input_order: torch.Tensor | None,
    width: int,
    dtype: torch.dtype,
) -> torch.Tensor:
    return look_up(ids, Part(blocks, layout, input_order).weights, dtype)


@rows_at.register_fake
def _(ids: Any, blocks: Any, layout: Any, input_order: Any, width: int, dtype: Any) -> Any:
    return ids.new_empty((*ids.shape, width), dtype=dtype)


@torch.library.custom_op("quantjit::expand", mutates_args=(), device_types="cpu")
def expand(blocks: torch.Tensor, layout: str, input_order: torch.Tensor | None) -> torch.Tensor:
    return torch.from_numpy(dequantize(Part(blocks, layout, input_order).weights))


@expand.register_fake
def _(blocks: Any, layout: str, input_order: Any) -> Any:
    return blocks.new_empty(Part(blocks, layout, input_order).shape, dtype=torch.float32)


def times(
    x: torch.Tensor, part: Part, bias: torch.Tensor | None, experts: torch.Tensor | None, act: str
) -> torch.Tensor:
    """x @ part.T + bias, by the cheapest way that torch allows."""
    if not is_watched(x, bias):
        return multiply(x, part.weights, bias, experts, act)

    def apply(x: torch.Tensor, bias: torch.Tensor | None, act: str) -> Any:
        return product(x, *part.stored, bias, experts, part.shape[-2], act)

    if forward_ad._current_level < 0:
        return apply(x, bias, act)  # type: ignore[no-any-return]
    # A custom operation would drop the tangents.
    x, tangent = forward_ad.unpack_dual(x)  # type: ignore[no-untyped-call]
    y = apply(x, None, act)
    if tangent is not None:
        y = forward_ad.make_dual(y, apply(tangent, None, "f32"))  # type: ignore[no-untyped-call]
    return y if bias is None else y + bias.to(y.dtype)  # type: ignore[no-any-return]
