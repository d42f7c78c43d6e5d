"""Packed keys or values."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _c
from ._arrays import Floats, as_floats, as_numpy
from ._format import Format, as_format
from ._weights import Weights, dequantize


class Cache:
    """A growing cache of shape (positions, heads, width), or (sequences, positions, heads, width).

    `len` counts its positions.
    """

    def __init__(
        self, format: Format | str, heads: int, width: int, *, sequences: int | None = None
    ) -> None:
        self.format = as_format(format)
        if heads < 1 or width < 1 or (sequences is not None and sequences < 1):
            raise _c.ArgumentError("a cache needs at least one head, width and sequence")
        info = _c.query(_c.FormatInfo, "qj_format_get_info", self.format._handle)
        if width % info.in_multiple:
            raise _c.ArgumentError(
                f"the width is {width}; {self.format.name} needs a multiple of {info.in_multiple}"
            )
        self._width = width
        self._positions = 0
        self._is_view = False
        row_bytes = info.row_header_bytes + width // info.block_weights * info.block_bytes
        batch = () if sequences is None else (sequences,)
        self._room: NDArray[np.uint8] = np.empty((*batch, 0, heads, row_bytes), np.uint8)

    @staticmethod
    def view(format: Format | str, data: Any, width: int) -> "Cache":
        """Over bytes of shape ([sequences,] positions, heads, bytes), with any positive strides.

        Each row is the start of the last axis. Appending moves the cache to memory of its own.
        """
        array = as_numpy(data, "data")
        if array.dtype != np.uint8 or array.ndim not in (3, 4):
            raise _c.ArgumentError(
                f"data holds {array.dtype} in the shape {array.shape}; "
                "give uint8 of shape ([sequences,] positions, heads, bytes)"
            )
        cache = Cache(format, array.shape[-2], width)
        row_bytes = cache._room.shape[-1]
        steps = [step for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
        if array.shape[-1] < row_bytes or array.strides[-1] > 1 or min(steps, default=1) < 1:
            raise _c.ArgumentError(
                f"data needs positive strides, and {row_bytes} adjacent bytes in each row"
            )
        cache._room, cache._positions, cache._is_view = (
            array[..., :row_bytes],
            array.shape[-3],
            True,
        )
        return cache

    @property
    def data(self) -> NDArray[np.uint8]:
        """The stored rows, without a copy."""
        return self._room[..., : self._positions, :, :]

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.data.shape[:-1], self._width)

    def __len__(self) -> int:
        return self._positions

    def append(self, values: Any) -> None:
        """Quantizes finite values in the cache's shape, with any number of positions."""
        array = np.require(as_floats(values, "values"), requirements=["C", "A"])
        *batch, _, heads, row_bytes = self._room.shape
        added = array.shape[-3] if array.ndim >= 3 else -1
        if array.shape != (*batch, added, heads, self._width):
            wanted = ", ".join(map(str, (*batch, "positions", heads, self._width)))
            raise _c.ArgumentError(f"values has shape {array.shape}; this cache takes ({wanted})")
        end = self._positions + added
        if self._is_view or end > self._room.shape[-3]:
            room = np.empty((*batch, end + end // 2, heads, row_bytes), np.uint8)
            room[..., : self._positions, :, :] = self.data
            self._room, self._is_view = room, False
        described = self._describe(end)
        for sequence, own in enumerate(array if batch else [array]):
            _c.call("qj_cache_store", described, sequence, len(self), _c.address_of(own), own.size)
        self._positions = end

    def truncate(self, positions: int) -> None:
        """Keeps at most so many positions."""
        if positions < 0:
            raise _c.ArgumentError(f"positions is {positions}; give the number to keep")
        self._positions = min(self._positions, positions)

    def dequantize(self) -> Floats:
        shape = (math.prod(self.shape[:-1]), self._width)
        rows = Weights(self.format, shape, np.ascontiguousarray(self.data), order="row-major")
        return dequantize(rows).reshape(self.shape)

    def _describe(self, positions: int) -> _c.Struct:
        data = (self._room if self._room.ndim == 4 else self._room[np.newaxis])[:, :positions]
        size = 1 + sum(
            (count - 1) * step for count, step in zip(data.shape, data.strides, strict=True)
        )
        strides = data.strides if data.size else (0, 0, 0)
        return _c.Cache(
            format=self.format._handle.address,
            data=_c.address_of(data),
            size=size if data.size else 0,
            sequences=data.shape[0],
            positions=data.shape[1],
            heads=data.shape[2],
            width=self._width,
            sequence_stride=strides[0],
            position_stride=strides[1],
            head_stride=strides[2],
        )

    def __repr__(self) -> str:
        return f"<quantjit.Cache {self.format.name} {self.shape}>"
