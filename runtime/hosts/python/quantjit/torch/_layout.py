"""Packed weights as torch stores them: a tensor of bytes, and a text that says what they mean."""

import ctypes
import functools
import json
from typing import Any

import torch

from .. import _c
from .._format import Format
from .._weights import Weights, prepack
from ._threads import context

VERSION = 1


def layout_of(weights: Weights) -> str:
    facts = {"version": VERSION, "order": "panel", "shape": weights.shape}
    return json.dumps(facts | {"descriptor": weights.format.descriptor})


@functools.lru_cache(maxsize=256)
def _format_of(descriptor: str) -> Format:
    return Format.parse(descriptor)


@functools.lru_cache(maxsize=1024)
def read_layout(layout: str) -> tuple[Format, tuple[int, ...]]:
    try:
        facts = json.loads(layout)
        if facts["version"] <= VERSION and facts["order"] == "panel":
            return _format_of(facts["descriptor"]), tuple(map(int, facts["shape"]))
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise _c.ArgumentError(f"a layer's layout is damaged ({error!r}); save it again") from None
    raise _c.ArgumentError(
        f"these weights have a layout of version {facts['version']}; upgrade quantjit"
    )


def to_tensors(weights: Weights) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The bytes of their panels, and their order of inputs. torch will write to the bytes, so
    those that the library does not own are copied."""
    order = weights.input_order
    if not weights._is_own_panels():
        weights = prepack(weights, context=context())
    info = weights._info()
    memory: Any = (ctypes.c_uint8 * info.size).from_address(info.data or 0)
    memory.owner = weights
    blocks = (
        torch.frombuffer(memory, dtype=torch.uint8)
        if info.size
        else torch.empty(0, dtype=torch.uint8)
    )
    return blocks, None if order is None else torch.from_numpy(order.astype("int32"))


def to_weights(blocks: torch.Tensor, layout: str, input_order: torch.Tensor | None) -> Weights:
    format, shape = read_layout(layout)
    weights = Weights(format, shape, blocks, order="panel")
    return weights if input_order is None else weights.with_input_order(input_order)
