"""NumPy arrays and torch tensors as rows of floats."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._c import ArgumentError

Floats = NDArray[np.float32]


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_numpy(value: Any, name: str) -> NDArray[Any]:
    """Shares the memory of an array or of a CPU tensor."""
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
    return np.asarray((value.float() if value.dtype == torch.bfloat16 else value).detach().numpy())


def as_floats(value: Any, name: str) -> Floats:
    array = as_numpy(value, name)
    if array.dtype.kind not in "fiub":
        raise TypeError(f"{name} holds {array.dtype}; pass real numbers")
    return array.astype(np.float32, copy=False)


def as_rows(array: Floats) -> Floats:
    """Two dimensions, with adjacent floats in rows that do not overlap. A view if one will do."""
    rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
    spaced = rows.strides[1] == 4 and rows.strides[0] >= 4 * rows.shape[1]
    return rows if spaced and rows.flags.aligned and rows.strides[0] % 4 == 0 else rows.copy()


def like(original: object, array: Floats) -> Any:
    return sys.modules["torch"].from_numpy(array) if is_tensor(original) else array
