"""The arguments of a product, checked and gathered into a qj_matmul."""

from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _c

Activations = Literal["f32", "i8", "i16", "bf16", "w12a12", "w8a8", "w7a7", "auto"]
Gating = Literal["silu", "gelu", "gelu-tanh"]


class Product:
    def __init__(
        self, x: Any, weights: _c.Handle, shape: tuple[int, ...], act: Activations
    ) -> None:
        values, kind = _arrays.as_typed(x, "x")
        inputs = shape[-1]
        if values.shape[-1:] != (inputs,):
            raise _c.ArgumentError(
                f"x has shape {values.shape}, but weights of (out, in) = {shape[-2:]} "
                f"need (..., {inputs})"
            )
        rows = _arrays.as_rows(values)
        stride = max(rows.strides[0] // rows.itemsize, inputs)
        self.call = _c.Matmul(
            weights=weights.address,
            activations=_c.choose("act", get_args(Activations), act),
            m=len(rows),
            x_type=kind,
            x_length=len(rows) * stride,
            x_stride=stride,
        )
        self._x = x
        self._weights_shape = shape
        self._rows_shape: tuple[int, ...] = values.shape[:-1]
        self._borrowed: list[NDArray[Any]] = []
        self._lend("x16" if kind else "x", rows)

    def _lend(self, member: str, array: NDArray[Any]) -> None:
        self._borrowed.append(array)
        setattr(self.call, member, _c.address_of(array))

    def route(self, experts: Any) -> None:
        if experts is None:
            if len(self._weights_shape) == 3:
                raise _c.ArgumentError(
                    f"these weights hold {self._weights_shape[0]} experts; select one with w[e], "
                    "or give each row's as experts="
                )
            return
        given = _arrays.as_indices(experts, "experts")
        if given.ndim == 0 or given.shape[:-1] != self._rows_shape or given.shape[-1] == 0:
            raise _c.ArgumentError(
                f"experts has shape {given.shape}; give one or more for each of x's "
                f"{self._rows_shape} rows"
            )
        self._lend("experts", given)
        self.call.chosen, self.call.experts_length = given.shape[-1], given.size
        self._rows_shape = given.shape

    def sum_experts(self, factors: Any) -> None:
        """Along the last axis of the factors, which may leave out an axis of one choice."""
        if factors is None:
            return
        if self.call.chosen == 0:
            raise _c.ArgumentError("factors weigh the results of experts; give experts= too")
        values = np.require(_arrays.as_floats(factors, "factors"), requirements=["C", "A"])
        shapes = [self._rows_shape] + [self._rows_shape[:-1]] * (self.call.chosen == 1)
        if values.shape not in shapes or values.shape[-1:] in ((), (0,)):
            raise _c.ArgumentError(
                f"factors has shape {values.shape}; but experts has {self._rows_shape}"
            )
        self._lend("factors", values)
        self.call.summed, self.call.factors_length = values.shape[-1], values.size
        self._rows_shape = values.shape[:-1]

    def add_bias(self, name: str, bias: Any) -> None:
        if bias is not None:
            values = _arrays.as_dense(bias, name, self._weights_shape[:-1])
            self._lend(name, values)
            setattr(self.call, f"{name}_length", values.size)

    def add_gate(self, gate: _c.Handle, gating: Gating) -> None:
        self.call.gate = gate.address
        self.call.gating = 1 + _c.choose("gating", get_args(Gating), gating)

    def write_to(self, out: Any, dtype: Any, accumulate: bool) -> Any:
        """Returns `out`, or a new array in its place."""
        kind = _c.choose("dtype", _arrays.FLOAT_TYPES, _arrays.type_name(dtype))
        shape = (*self._rows_shape, self._weights_shape[-2])
        if out is None:
            if accumulate:
                raise _c.ArgumentError("accumulate=True needs an array to add to; pass out=")
            out = _arrays.new_result(self._x, shape, _arrays.FLOAT_TYPES[kind])
        y = _arrays.as_result(out, shape, _arrays.FLOAT_TYPES[kind])
        self._lend("y16" if kind else "y", y)
        self.call.y_type, self.call.y_length, self.call.accumulate = kind, y.size, bool(accumulate)
        return out
