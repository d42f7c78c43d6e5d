import ctypes
import operator
from typing import Any, ClassVar, Literal, NoReturn, SupportsIndex, get_args, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _c
from ._arrays import Floats, as_floats, as_indices, as_numpy, is_tensor
from ._context import Context, default_context
from ._format import Format, as_format
from ._product import Activations, Gating, Product

Order = Literal["row-major", "input-major", "panel"]

_NO_TRANSPOSE = (
    "packed weights have no transpose, because their blocks run along the input. `w.T` only marks "
    "the right side of `x @ w.T`, which is quantjit.matmul_wt(x, w); for anything else, use "
    "quantjit.dequantize(w)"
)
# What NumPy and torch call their products.
_PRODUCTS = frozenset(
    [
        "addmm",
        "addmv",
        "baddbmm",
        "bmm",
        "dot",
        "einsum",
        "inner",
        "linalg_matmul",
        "linear",
        "matmul",
        "mm",
        "multi_dot",
        "mv",
        "tensordot",
        "vdot",
        "vecdot",
        "vecmat",
        "__imatmul__",
    ]
)


def _product_advice(name: str) -> str:
    if "matmul" in name:
        advice = (
            "write `y = x @ w.T`, or to fill an array other than x, quantjit.matmul_wt(x, w, out=y)"
        )
    else:
        advice = f"in place of {name}, write `x @ w.T` or quantjit.matmul_wt(x, w)"
    return f"{advice}. Packed weights are no array and have no transpose, so only those take them"


def _order_number(order: Order) -> int:
    return 1 + _c.choose("order", get_args(Order), order)


def _layout(shape: tuple[int, ...], order: Order) -> _c.Struct:
    if len(shape) not in (2, 3) or not all(0 <= size < 2**63 for size in shape) or 0 in shape[:-2]:
        raise _c.ArgumentError(f"the shape is {shape}; weights are (out, in) or (experts, out, in)")
    experts, outputs, inputs = (1, *shape)[-3:]
    return _c.Layout(order=_order_number(order), outputs=outputs, inputs=inputs, experts=experts)


class _NotAnArray:
    """Takes over the operators of NumPy and torch, and explains every wrong use."""

    _misuse: ClassVar[str]

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise TypeError(self._misuse)

    @classmethod
    def _apply(cls, function: Any, arguments: tuple[Any, ...], options: object) -> Any:
        is_product = function.__name__ in ("matmul", "__matmul__") and not options
        if is_product and isinstance(arguments[1], Transposed):
            return arguments[1].__rmatmul__(arguments[0])
        if function.__name__ in _PRODUCTS and not isinstance(next(iter(arguments), 0), _NotAnArray):
            raise TypeError(_product_advice(function.__name__))
        raise TypeError(cls._misuse)

    def __array_ufunc__(self, function: Any, method: str, *arguments: Any, **options: Any) -> Any:
        return self._apply(function, arguments, options)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return cls._apply(function, args, kwargs)

    __array__ = __matmul__ = __neg__ = __abs__ = __pow__ = transpose = _refuse
    __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = _refuse
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _refuse


class Weights(_NotAnArray):
    """Packed weights of shape (out, in) or (experts, out, in). It views `data`, without a copy."""

    _misuse = (
        "packed weights are (out, in), and no array. Write `x @ w.T`; for anything else, use "
        "quantjit.dequantize(w)"
    )

    def __init__(
        self, format: Format | str, shape: tuple[int, ...], data: Any, *, order: Order
    ) -> None:
        stored = np.frombuffer(as_numpy(data, "data") if is_tensor(data) else data, np.uint8)
        arguments = (
            as_format(format)._handle,
            _layout(shape, order),
            _c.address_of(stored),
            stored.size,
        )
        self._adopt(
            _c.create("weights", "qj_weights_view", *arguments, keep=stored), len(shape) == 3
        )

    @staticmethod
    def _of(handle: _c.Handle, has_experts: bool) -> "Weights":
        weights = Weights.__new__(Weights)
        weights._adopt(handle, has_experts)
        return weights

    def _adopt(self, handle: _c.Handle, has_experts: bool) -> None:
        self._handle = handle
        info = self._info()
        self._shape: tuple[int, ...] = (info.experts,) * has_experts + (info.outputs, info.inputs)

    def _is_own_panels(self) -> bool:
        """Whether it is no view of other weights, or of a caller's bytes."""
        return self.order == "panel" and not self._handle.borrows

    def _info(self) -> _c.Struct:
        return _c.query(_c.WeightsInfo, "qj_weights_get_info", self._handle)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def order(self) -> Order:
        order: Order = get_args(Order)[self._info().order - 1]
        return order

    @property
    def format(self) -> Format:
        return Format._of(_c.Handle(self._info().format, None, self._handle))

    @property
    def data(self) -> NDArray[np.uint8]:
        """The stored bytes, read-only. For a range of rows, they are a copy."""
        info = self._info()
        if info.input_order:
            raise _c.ArgumentError(
                "these bytes need their w.input_order; keep that, and take "
                "w.with_input_order(None).data"
            )
        if info.stored_outputs != info.outputs:
            return prepack(self, self.order).data
        memory: Any = (ctypes.c_uint8 * info.size).from_address(info.data)
        memory.owner = self._handle
        return np.frombuffer(memoryview(memory).toreadonly() if info.size else b"", np.uint8)

    @property
    def input_order(self) -> NDArray[np.uint32] | None:
        """The input that each stored column multiplies; None for the natural order."""
        info = self._info()
        if not info.input_order:
            return None
        return np.frombuffer(ctypes.string_at(info.input_order, 4 * info.inputs), np.uint32)

    def with_input_order(self, inputs: ArrayLike | None) -> "Weights":
        order = np.empty(0, np.int32) if inputs is None else as_indices(inputs, "inputs")
        arguments = self._handle, _c.address_of(order), order.size
        handle = _c.create("weights", "qj_weights_with_input_order", *arguments, keep=self._handle)
        return Weights._of(handle, len(self.shape) == 3)

    @property
    def T(self) -> "Transposed":
        return Transposed(self)

    def __getitem__(self, index: SupportsIndex | slice) -> "Weights":
        """`w[e]` views an expert, and `w[first:last]` views rows of a matrix."""
        has_experts = len(self.shape) == 3
        if has_experts and isinstance(index, SupportsIndex):
            if not -self.shape[0] <= operator.index(index) < self.shape[0]:
                raise IndexError(f"there is no expert {index}; these weights have {self.shape[0]}")
            arguments: tuple[int, ...] = (operator.index(index) % self.shape[0],)
        elif not has_experts and isinstance(index, slice) and index.step in (None, 1):
            rows = range(self.shape[0])[index]
            arguments = rows.start, len(rows)
        else:
            raise TypeError("use w[expert] or w[first:last], or for values quantjit.dequantize(w)")
        function = "qj_weights_expert" if has_experts else "qj_weights_rows"
        return Weights._of(
            _c.create("weights", function, self._handle, *arguments, keep=self._handle), False
        )

    __rmatmul__ = _NotAnArray._refuse

    def __repr__(self) -> str:
        return f"<quantjit.Weights {self.format.name} {self.shape} {self.order}>"


class Transposed(_NotAnArray):
    """What `w.T` gives. It is valid only to the right of `@`."""

    _misuse = _NO_TRANSPOSE

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    @overload
    def __rmatmul__(self, x: NDArray[Any]) -> Floats: ...  # type: ignore[misc]
    @overload
    def __rmatmul__(self, x: Any) -> Any: ...
    def __rmatmul__(self, x: Any) -> Any:
        return matmul_wt(x, self._weights)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._apply(function, args, kwargs)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_NO_TRANSPOSE)

    __getitem__ = __iter__ = __len__ = _NotAnArray._refuse


def _checked(weights: object) -> Weights:
    if isinstance(weights, Transposed):
        raise TypeError(f"pass `w` itself: {_NO_TRANSPOSE}")
    if not isinstance(weights, Weights):
        raise TypeError(f"expected Weights, not {type(weights).__name__}; see quantjit.quantize")
    return weights


def matmul_wt(
    x: Any,
    w: Weights,
    *,
    act: Activations = "f32",
    out: Any = None,
    context: Context | None = None,
    dtype: Any = "float32",
    bias: Any = None,
    accumulate: bool = False,
    gate: Weights | None = None,
    gating: Gating = "silu",
    gate_bias: Any = None,
    experts: Any = None,
    factors: Any = None,
) -> Any:
    """x @ w.T + bias, for an array or a CPU tensor x of shape (..., in).

    With a gate, that is multiplied by gating(x @ gate.T + gate_bias). With `experts` of shape
    (..., chosen), each row meets those matrices of w, and the result is (..., chosen, out).
    `factors`, one for each of `experts`, weigh those results and sum along their last axis.
    `accumulate` adds the result to `out`.
    """
    product = Product(x, _checked(w)._handle, w.shape, act)
    product.route(experts)
    product.sum_experts(factors)
    product.add_bias("bias", bias)
    if gate is not None:
        product.add_gate(_checked(gate)._handle, gating)
    product.add_bias("gate_bias", gate_bias)
    result = product.write_to(out, dtype, accumulate)
    (context or default_context())._run("qj_matmul_wt", product.call)
    return result


def prepack(w: Weights, order: Order = "panel", *, context: Context | None = None) -> Weights:
    """A lossless copy in another block order. Panels are the fastest."""
    arguments = (context or default_context())._handle, _checked(w)._handle, _order_number(order)
    handle = _c.create("weights", "qj_context_prepack", *arguments, None, 0)
    return Weights._of(handle, len(w.shape) == 3)


def quantize(
    values: ArrayLike,
    format: Format | str,
    order: Order = "row-major",
    *,
    context: Context | None = None,
    importance: ArrayLike | None = None,
    favour_large: bool = False,
) -> Weights:
    """Packs finite values of shape (out, in) or (experts, out, in).

    `importance`, of shape (in,) or (experts, in), weighs the errors of each input.
    `favour_large` weighs those of large values more, which suits a model if that is unknown.
    """
    options = _c.QuantizeOptions(favour_large=bool(favour_large))
    if importance is not None:
        weighing = np.require(as_floats(importance, "importance"), requirements=["C", "A"])
        options.importance, options.importance_length = _c.address_of(weighing), weighing.size
    array = np.require(as_floats(values, "values"), requirements=["C", "A"])
    arguments = (
        (context or default_context())._handle,
        as_format(format)._handle,
        _layout(array.shape, order),
        _c.address_of(array),
        array.size,
        options,
    )
    return Weights._of(
        _c.create("weights", "qj_context_quantize_with", *arguments, None, 0), array.ndim == 3
    )


def dequantize(w: Weights) -> Floats:
    values = np.empty(_checked(w).shape, np.float32)
    _c.call("qj_weights_dequantize", w._handle, _c.address_of(values), values.size)
    return values
