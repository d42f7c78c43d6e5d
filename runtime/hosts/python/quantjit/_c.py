"""The C API, through ctypes, which releases the GIL for each call."""

import ctypes
import os
import weakref
from collections.abc import Callable
from ctypes import c_float, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _headers, _system

library = ctypes.CDLL(str(_system.LIBRARY))
for _function, _result in _headers.result_types().items():
    getattr(library, _function).restype = _result


class Error(Exception):
    """A failure in the library. Its message names the cause and the fix."""


class ArgumentError(Error, ValueError):
    pass


class FileError(Error, OSError):
    pass


class NotFoundError(Error, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes


class OutOfMemoryError(Error, MemoryError):
    pass


_ERRORS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: ArgumentError,
    3: FileError,
    4: NotFoundError,
    6: OutOfMemoryError,
}


class Struct(ctypes.Structure):
    def __init__(self, **members: object) -> None:
        self.struct_size = ctypes.sizeof(self)
        if members:
            super().__init__(**members)


class Tensor(ctypes.Structure):
    _fields_ = _headers.members("qj_tensor")


class States(ctypes.Structure):
    _fields_ = _headers.members("qj_states", qj_tensor=Tensor)


def _struct(name: str) -> type[Struct]:
    members = _headers.members(name, qj_tensor=Tensor, qj_states=States)
    return type(name, (Struct,), {"_fields_": members})


Attention = _struct("qj_attention")
Cache = _struct("qj_cache")
ContextInfo = _struct("qj_context_info")
ContextOptions = _struct("qj_context_options")
Convolution = _struct("qj_convolution")
DeltaRule = _struct("qj_delta_rule")
FormatInfo = _struct("qj_format_info")
GgufOptions = _struct("qj_gguf_options")
KeyInfo = _struct("qj_key_info")
Layout = _struct("qj_layout")
Matmul = _struct("qj_matmul")
PlanInfo = _struct("qj_plan_info")
PlannedTensor = _struct("qj_planned_tensor")
QuantizeOptions = _struct("qj_quantize_options")
Recipe = _struct("qj_recipe")
Scan = _struct("qj_scan")
TensorInfo = _struct("qj_tensor_info")
WeightsInfo = _struct("qj_weights_info")


class ModelMatrix(ctypes.Structure):
    _fields_ = _headers.members("qj_model_matrix")


class Handle:
    """An object of the library, and whatever must live as long as it does."""

    def __init__(
        self, address: int, destroy: Callable[[c_void_p], None] | None, keep: object
    ) -> None:
        self.address, self.pointer = address, c_void_p(address)
        self.borrows = keep is not None
        self._keep = keep
        if destroy is not None:
            # In a garbage cycle, weak references to `self` die before any __del__ runs, which may
            # still use it or revive it. An array is unknown to the collector, so this one dies
            # only when `self` is really freed.
            self._lifetime = np.empty(0)
            # At exit, a daemon thread may still be using it.
            weakref.finalize(self._lifetime, destroy, self.pointer).atexit = False

    def __deepcopy__(self, memo: object) -> "Handle":
        return self

    def __reduce__(self) -> Any:
        raise TypeError("quantjit's objects cannot be pickled; send the file's path, or the bytes")


def text(value: bytes) -> str:
    return value.decode(errors="backslashreplace")


def address_of(array: NDArray[Any]) -> int:
    """Not `array.ctypes`, which imports a module and so fails in a __del__ at exit."""
    return int(array.__array_interface__["data"][0])


def _argument(value: object) -> object:
    if isinstance(value, Handle):
        return value.pointer
    if isinstance(value, int):
        return c_uint64(value)
    if isinstance(value, float):
        return c_float(value)
    return value if value is None or isinstance(value, bytes) else ctypes.byref(value)  # type: ignore[arg-type]


def result_of(name: str, *arguments: object) -> Any:
    return getattr(library, name)(*map(_argument, arguments))


def check(status: int) -> None:
    if status != 0:
        raise _ERRORS.get(status, Error)(text(library.qj_last_error()))


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns a status."""
    check(result_of(name, *arguments))


def create(kind: str, name: str, *arguments: object, keep: object = None) -> Handle:
    """Calls a function whose last parameter receives a new qj_KIND."""
    result = c_void_p()
    call(name, *arguments, result)
    return Handle(result.value or 0, getattr(library, f"qj_{kind}_destroy"), keep)


def query(kind: type[Struct], name: str, *arguments: object) -> Struct:
    """Calls a function whose last parameter is a struct to fill."""
    info = kind()
    call(name, *arguments, info)
    return info


def choose(what: str, choices: tuple[str, ...], name: str) -> int:
    if str(name).lower() not in choices:
        raise ArgumentError(f"{what} is {name!r}; use one of {', '.join(map(repr, choices))}")
    return choices.index(name.lower())


def c_string(value: bytes) -> bytes:
    if b"\0" in value:
        raise ArgumentError(f"{value!r} holds a null character; remove it")
    return value


def c_name(name: str) -> bytes:
    if not isinstance(name, str):
        raise TypeError(f"a name is a str, not {type(name).__name__}")
    return c_string(name.encode(errors="surrogateescape"))


def existing_path(path: str | os.PathLike[str]) -> bytes:
    os.stat(path)  # raises FileNotFoundError and its kin
    return os.fsencode(path)
