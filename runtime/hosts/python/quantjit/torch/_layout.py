"""Packed weights as torch stores them: a tensor of bytes, and a text that says what they mean."""

import ctypes
import functools
import json
from collections.abc import Sequence
from typing import Any

import torch

from .. import _c
from .._format import Format
from .._weights import Weights, prepack
from ._threads import context

VERSION = 1


def _layout_of(format: Format, shape: tuple[int, ...]) -> str:
    facts = {"version": VERSION, "order": "panel", "shape": shape}
    return json.dumps(facts | {"descriptor": format.descriptor})


@functools.lru_cache(maxsize=256)
def parsed_format(descriptor: str) -> Format:
    return Format.parse(descriptor)


@functools.lru_cache(maxsize=1024)
def read_layout(layout: str) -> tuple[Format, tuple[int, ...]]:
    try:
        facts = json.loads(layout)
        if facts["version"] <= VERSION and facts["order"] == "panel":
            return parsed_format(facts["descriptor"]), tuple(map(int, facts["shape"]))
    except (json.JSONDecodeError, KeyError, TypeError) as error:
        raise _c.ArgumentError(f"a layer's layout is damaged ({error!r}); save it again") from None
    raise _c.ArgumentError(
        f"these weights have a layout of version {facts['version']}; upgrade quantjit"
    )


class Part:
    """One packed matrix, or one for each expert: the bytes of its panels, and what they mean."""

    def __init__(self, blocks: torch.Tensor, layout: str, input_order: torch.Tensor | None) -> None:
        self.blocks, self.layout, self.input_order = blocks, layout, input_order
        self.shape = read_layout(layout)[1]
        self._view: tuple[int, Weights] | None = None

    @staticmethod
    def of(weights: Weights) -> "Part":
        """torch may write to the bytes, so those that the library does not own are copied."""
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
        inputs = None if order is None else torch.from_numpy(order.astype("int32"))
        return Part(blocks, _layout_of(weights.format, weights.shape), inputs)

    @property
    def format(self) -> Format:
        return read_layout(self.layout)[0]

    @property
    def stored(self) -> tuple[torch.Tensor, str, torch.Tensor | None]:
        return self.blocks, self.layout, self.input_order

    @property
    def weights(self) -> Weights:
        # torch moves the bytes when it shares them with another process.
        if self._view is None or self._view[0] != self.blocks.data_ptr():
            weights = Weights(self.format, self.shape, self.blocks, order="panel")
            if self.input_order is not None:
                weights = weights.with_input_order(self.input_order)
            self._view = self.blocks.data_ptr(), weights
        return self._view[1]

    def copy(self) -> "Part":
        order = None if self.input_order is None else self.input_order.clone()
        return Part(self.blocks.clone(), self.layout, order)

    def expert(self, number: int) -> "Part":
        blocks = self.blocks.view(self.shape[0], -1)[number]
        return Part(blocks, _layout_of(self.format, self.shape[1:]), self.input_order)

    @staticmethod
    def stacked(experts: Sequence["Part"]) -> "Part | None":
        """None if they are not alike."""
        first = experts[0]
        if any(part.layout != first.layout or part.input_order is not None for part in experts):
            return None
        layout = _layout_of(first.format, (len(experts), *first.shape))
        return Part(torch.cat([part.blocks for part in experts]), layout, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, self.stored
