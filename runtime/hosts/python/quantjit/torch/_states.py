"""Packed keys or values as a tensor, which transformers' own caches can grow, cut and reorder."""

from typing import Any, ClassVar

import numpy as np
import torch

from .. import _cache
from .._format import Format
from .._product import Activations
from ._encoded import Encoded, aten
from ._layout import parsed_format


def padded(states: torch.Tensor, format: Format) -> torch.Tensor:
    """By position, from (sequences, heads, positions, width), with zeros to fit the format."""
    missing = -states.shape[-1] % format.in_multiple
    states = states.transpose(1, 2)
    return torch.nn.functional.pad(states, (0, missing)) if missing else states


def _view(rows: torch.Tensor, format: Format, width: int) -> _cache.Cache:
    return _cache.Cache.view(format, rows, width + -width % format.in_multiple)


def _new_cache(states: torch.Tensor, format: Format) -> _cache.Cache:
    values = padded(states.detach(), format)
    cache = _cache.Cache(format, *values.shape[2:], sequences=len(values))
    cache.append(values)
    return cache


@torch.library.custom_op("quantjit::pack_states", mutates_args=(), device_types="cpu")
def _pack(states: torch.Tensor, descriptor: str) -> torch.Tensor:
    return torch.from_numpy(np.array(_new_cache(states, parsed_format(descriptor)).data))


@_pack.register_fake
def _(states: Any, descriptor: str) -> Any:
    sequences, heads, positions, width = states.shape
    format = parsed_format(descriptor)
    size = _cache.Cache(format, 1, int(width + -width % format.in_multiple)).data.shape[-1]
    return states.new_empty((sequences, positions, heads, size), dtype=torch.uint8)


@torch.library.custom_op("quantjit::expand_states", mutates_args=(), device_types="cpu")
def _expand(rows: torch.Tensor, descriptor: str, width: int) -> torch.Tensor:
    if not rows.numel():
        return torch.empty((*rows.shape[:-1], width), dtype=torch.float32)
    values = _view(rows, parsed_format(descriptor), width).dequantize()
    return torch.from_numpy(values)[..., :width].contiguous()


@_expand.register_fake
def _(rows: Any, descriptor: str, width: int) -> Any:
    return rows.new_empty((*rows.shape[:-1], width), dtype=torch.float32)


class States(Encoded):
    """(sequences, heads, positions, width). Its `rows` are (sequences, positions, heads, bytes)."""

    rows: torch.Tensor
    descriptor: str
    act: Activations
    # If the rows are the last ones of a cache that has room for more: that, and its length then.
    _room: tuple[_cache.Cache, int] | None = None

    @staticmethod
    def of(
        rows: torch.Tensor, descriptor: str, width: int, act: Activations, dtype: torch.dtype
    ) -> "States":
        sequences, positions, heads, _ = rows.shape
        states = States._shell((sequences, heads, positions, width), dtype)
        states.rows, states.descriptor, states.act = rows, descriptor, act
        return states

    @property
    def cache(self) -> _cache.Cache:
        if self._room and len(self._room[0]) == self._room[1] == self.shape[2]:
            return self._room[0]
        return _view(self.rows, parsed_format(self.descriptor), self.shape[-1])

    def dequantize(self) -> torch.Tensor:
        values: torch.Tensor = _expand(self.rows, self.descriptor, self.shape[-1])
        return values.transpose(1, 2).to(self.dtype).contiguous()

    def _complaint(self, operation: str) -> str:
        return (
            "this model reads its packed cache itself, which expands one layer at a time; that "
            "saves memory, but transformers' own cache is faster"
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return f"States({parsed_format(self.descriptor).name}, {tuple(self.shape)})"

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["rows"], (self.descriptor, int(self.shape[-1]), self.act, self.dtype)

    @staticmethod
    def __tensor_unflatten__(inner: Any, facts: Any, *_: Any) -> "States":
        return States.of(inner["rows"], *facts)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return States.of, (self.rows.clone(), *self.__tensor_flatten__()[1])

    __deepcopy__ = None  # type: ignore[assignment]  # That of Tensor would not use the above.

    # What leaves it packed.

    def _with(self, rows: torch.Tensor | None = None) -> "States":
        rows = self.rows if rows is None else rows
        return States.of(rows, self.descriptor, self.shape[-1], self.act, self.dtype)

    def _slice(self, axis: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
        if axis % 4 != 2 or step != 1:
            return None
        states = self._with(self.rows[:, start:end])
        states._room = self._room if end is None or end >= self.shape[2] else None
        return states

    def _select(self, axis: int, sequences: torch.Tensor) -> Any:
        return self._with(self.rows.index_select(0, sequences)) if axis == 0 else None

    def _index(self, indices: list[Any]) -> Any:
        is_by_sequence = len(indices) == 1 and indices[0].ndim == 1
        return self._with(self.rows[indices[0]]) if is_by_sequence else None

    @staticmethod
    def _append(tensors: Any, axis: int = 0) -> Any:
        past, new = tensors[0], tensors[-1]
        if len(tensors) != 2 or axis % 4 != 2 or isinstance(new, States):
            return None
        if not isinstance(past, States):
            return None
        if isinstance(new, Encoded):
            new = new.dequantize()
        if torch.compiler.is_compiling() or not past.shape[2]:
            return past._with(torch.cat([past.rows, _pack(new, past.descriptor)], 1))
        # Other tensors may see the same rows, so only what follows all of them can be written.
        # And once a window has slid far, the rows before it are let go.
        cache, length = past._room or (past.cache, -1)
        if len(cache) != length or length > 2 * past.shape[2]:
            cache = past.cache
        cache.append(padded(new.detach(), cache.format))
        states = past._with(torch.from_numpy(cache.data[:, -past.shape[2] - new.shape[2] :]))
        states._room = cache, len(cache)
        return states

    served: ClassVar = {
        aten.detach.default: _with,
        aten.alias.default: _with,
        aten.slice.Tensor: _slice,
        aten.index_select.default: _select,
        aten.index.Tensor: _index,
        aten.cat.default: _append,
    }


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def pack_states(states: torch.Tensor, descriptor: str, act: Activations) -> States:
    return States.of(_pack(states, descriptor), descriptor, states.shape[-1], act, states.dtype)
