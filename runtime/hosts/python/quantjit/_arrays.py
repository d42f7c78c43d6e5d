"""NumPy arrays and torch tensors as rows of floats."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._c import ArgumentError

Floats = NDArray[np.float32]
# In the order of qj_float_type.
FLOAT_TYPES = ("float32", "float16", "bfloat16")


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def type_name(dtype: Any) -> str:
    """Of a type of NumPy, of torch or of Python, or of a name."""
    if isinstance(dtype, type | np.dtype):
        # Printing a NumPy type imports a module, which fails in a __del__ at exit.
        kind = np.dtype(dtype)
        return ("" if kind.isnative else "swapped ") + str(kind.type.__name__).rstrip("_")
    return str(dtype).removeprefix("torch.")


def as_numpy(value: Any, name: str, *, bits: bool = False) -> NDArray[Any]:
    """Shares the memory of an array or of a CPU tensor. NumPy has no bfloat16, so that gives a
    copy in float32, or else its `bits`."""
    if not is_tensor(value):
        return np.asarray(value)
    torch = sys.modules["torch"]
    if value.device.type != "cpu":
        raise ArgumentError(f"{name} is on {value.device}; move it with .cpu()")
    if torch.jit.is_tracing():
        raise ArgumentError("torch.jit.trace would record a constant result; run this part eagerly")
    if value.requires_grad and torch.is_grad_enabled():
        raise ArgumentError(
            f"{name} needs a gradient, which quantjit lacks; use torch.no_grad() or .detach()"
        )
    value = value.detach()
    if value.dtype == torch.bfloat16:
        value = value.view(torch.int16) if bits else value.float()
    return np.asarray(value.numpy())


def as_floats(value: Any, name: str) -> Floats:
    array = as_numpy(value, name)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} holds {array.dtype}; pass real numbers")
    return array.astype(np.float32, copy=False)


def as_typed(value: Any, name: str) -> tuple[NDArray[Any], int]:
    """An array in one of FLOAT_TYPES, and which."""
    kind = type_name(getattr(value, "dtype", ""))
    if kind in FLOAT_TYPES:
        return as_numpy(value, name, bits=True), FLOAT_TYPES.index(kind)
    return as_floats(value, name), 0


def as_dense(value: Any, name: str, shape: tuple[int, ...]) -> Floats:
    array = np.require(as_floats(value, name), requirements=["C", "A"])
    if array.shape != shape:
        raise ArgumentError(f"{name} has shape {array.shape}, but this call needs {shape}")
    return array


def as_indices(value: Any, name: str) -> NDArray[np.int32]:
    given = as_numpy(value, name)
    if given.dtype.kind not in "iu":
        raise ArgumentError(f"{name} holds {given.dtype}; give integers")
    indices = np.require(given, np.int32, ["C", "A"])
    if indices.dtype != given.dtype and not np.array_equal(indices, given):
        raise ArgumentError(f"{name} holds a number beyond 32 bits; give smaller ones")
    return indices


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    """Two dimensions, with adjacent values in rows that do not overlap. A view if one will do."""
    rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    (step, within), size = rows.strides, rows.itemsize
    spaced = within == size and step >= size * rows.shape[1] and step % size == 0
    return rows if spaced and rows.flags.aligned else rows.copy()


def new_result(original: object, shape: tuple[int, ...], kind: str) -> Any:
    """A tensor if `original` is one, and otherwise an array."""
    if is_tensor(original):
        torch = sys.modules["torch"]
        bits = np.empty(shape, np.int16 if kind == "bfloat16" else kind)
        return torch.from_numpy(bits).view(getattr(torch, kind))
    if kind == "bfloat16" and kind not in np.sctypeDict:
        raise ArgumentError("NumPy has no bfloat16; pass a torch tensor, or choose another dtype")
    return np.empty(shape, kind)


def as_result(out: Any, shape: tuple[int, ...], kind: str, name: str = "out") -> NDArray[Any]:
    array = as_numpy(out, name, bits=True)
    if (
        array.shape != shape
        or not array.flags.carray
        or type_name(getattr(out, "dtype", "")) != kind
    ):
        raise ArgumentError(f"{name} must be writable, contiguous {kind} of shape {shape}")
    return array
