"""The C API, through ctypes, which releases the GIL for each call."""

import ctypes
import os
import weakref
from collections.abc import Callable
from ctypes import c_char_p, c_float, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

library = ctypes.CDLL(str(Path(__file__).with_name("libquantjit.so.0")))
library.qj_last_error.restype = c_char_p
library.qj_version.restype = c_char_p
library.qj_isa_name.restype = c_char_p
library.qj_gguf_part_path.restype = c_char_p
library.qj_gguf_tensor_count.restype = c_uint64
library.qj_gguf_key_count.restype = c_uint64
library.qj_checkpoint_tensor_count.restype = c_uint64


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
    _fields_: ClassVar[list[tuple[str, Any]]] = [("struct_size", c_uint64)]

    def __init__(self, **members: object) -> None:
        super().__init__(struct_size=ctypes.sizeof(self), **members)


def _sizes(names: str) -> list[tuple[str, Any]]:
    return [(name, c_uint64) for name in names.split()]


class FormatInfo(Struct):
    _fields_ = [
        ("name", c_char_p),
        ("descriptor", c_char_p),
        ("gguf_type", c_int64),
        *_sizes("block_weights block_bytes row_header_bytes in_multiple rotation i8_group"),
        ("fingerprint", c_uint64),
    ]


class Layout(Struct):
    _fields_ = [("order", c_int), *_sizes("outputs inputs experts")]


class WeightsInfo(Struct):
    _fields_ = [
        ("format", c_void_p),
        ("order", c_int),
        *_sizes("outputs inputs experts"),
        ("data", c_void_p),
        *_sizes("size stride first_row stored_outputs input_order"),
    ]


class ContextOptions(Struct):
    _fields_ = [
        ("isa", c_int),
        ("threads", c_uint64),
        ("log", c_void_p),
        ("log_data", c_void_p),
        ("profile", c_void_p),
        *_sizes("nodes run_team"),
    ]


class ContextInfo(Struct):
    _fields_ = [
        ("cpu", c_char_p),
        ("isa", c_int),
        ("isa_reason", c_char_p),
        *_sizes("threads l1_bytes l2_bytes kernels"),
        ("fallback", c_char_p),
        ("tuned_values", c_uint64),
        ("profile_problems", c_char_p),
        ("threads_reason", c_char_p),
    ]


class Matmul(Struct):
    _fields_ = [
        ("weights", c_void_p),
        ("activations", c_int),
        *_sizes("m x x_length x_stride y y_length y_stride"),
        ("x_type", c_int),
        ("y_type", c_int),
        *_sizes("x16 y16 bias bias_length accumulate gate"),
        ("gating", c_int),
        *_sizes("gate_bias gate_bias_length chosen experts experts_length"),
    ]


class Cache(Struct):
    _fields_ = [
        *_sizes("format data size sequences positions heads width"),
        *_sizes("sequence_stride position_stride head_stride"),
    ]


class Attention(Struct):
    _fields_ = [
        *_sizes("keys values"),
        ("activations", c_int),
        *_sizes("sequences tokens heads q q_length q_sequence_stride q_token_stride q_head_stride"),
        *_sizes("y y_length"),
        ("scale", c_float),
        ("softcap", c_float),
        *_sizes("causal window lengths lengths_length rows rows_length mask mask_length"),
        ("mask_type", c_int),
        *_sizes("mask_sequence_stride mask_head_stride mask_token_stride"),
        *_sizes("mask_factors mask_factors_length alibi alibi_length sinks sinks_length"),
    ]


class GgufOptions(Struct):
    _fields_ = _sizes("types type_count")


class TensorInfo(Struct):
    _fields_ = [
        ("name", c_char_p),
        ("gguf_type", c_int64),
        *_sizes("dimensions outputs inputs experts"),
        ("format", c_char_p),
        ("problem", c_char_p),
        ("sizes", ctypes.POINTER(c_uint64)),
        *_sizes("data size"),
    ]


class KeyInfo(Struct):
    _fields_ = [("name", c_char_p), ("type", c_int), *_sizes("is_list count data size")]


class QuantizeOptions(Struct):
    _fields_ = _sizes("importance importance_length favour_large")


class Recipe(Struct):
    _fields_ = [("format", c_uint64), ("mix", c_int), *_sizes("rules rule_count")]


class ModelMatrix(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("use", c_int), *_sizes("outputs inputs experts")]


class PlanInfo(Struct):
    _fields_ = [*_sizes("tensor_count size"), ("choices", c_char_p), ("warnings", c_char_p)]


class PlannedTensor(Struct):
    _fields_ = [
        ("name", c_char_p),
        ("format", c_uint64),
        ("reason", c_char_p),
        *_sizes("weights size has_factor"),
    ]


class Handle:
    """An object of the library, and whatever must live as long as it does."""

    def __init__(
        self, address: int, destroy: Callable[[c_void_p], None] | None, keep: object
    ) -> None:
        self.address = address
        self.borrows = keep is not None
        self._keep = keep
        if destroy is not None:
            # In a garbage cycle, weak references to `self` die before any __del__ runs, which may
            # still use it or revive it. An array is unknown to the collector, so this one dies
            # only when `self` is really freed.
            self._lifetime = np.empty(0)
            # At exit, a daemon thread may still be using it.
            weakref.finalize(self._lifetime, destroy, c_void_p(address)).atexit = False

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
        return c_void_p(value.address)
    if isinstance(value, int):
        return c_uint64(value)
    if isinstance(value, float):
        return c_float(value)
    return value if value is None or isinstance(value, bytes) else ctypes.byref(value)  # type: ignore[arg-type]


def call(name: str, *arguments: object) -> None:
    status = getattr(library, name)(*map(_argument, arguments))
    if status != 0:
        raise _ERRORS.get(status, Error)(text(library.qj_last_error()))


def create(kind: str, name: str, *arguments: object, keep: object = None) -> Handle:
    """Calls a function whose last parameter receives a new qj_KIND."""
    result = c_void_p()
    call(name, *arguments, result)
    return Handle(result.value or 0, getattr(library, f"qj_{kind}_destroy"), keep)


Info = TypeVar("Info", bound=Struct)


def query(kind: type[Info], name: str, *arguments: object) -> Info:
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
