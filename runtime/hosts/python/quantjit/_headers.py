"""The structs and result types of the C API, read from the headers that come with the library."""

import ctypes
import re
from pathlib import Path
from typing import Any

_FILES = Path(__file__).with_name("include").rglob("*.h")
_SOURCE = re.sub(r"/\*.*?\*/", "", "".join(file.read_text("utf-8") for file in _FILES), flags=re.S)
_STRUCTS = dict(re.findall(r"typedef struct (\w+) \{(.*?)\}", _SOURCE, re.S))
_ENUMS = re.findall(r"typedef enum (\w+)", _SOURCE)
_TYPES: dict[str, Any] = dict.fromkeys(["int", *_ENUMS], ctypes.c_int) | {
    "void": None,
    "float": ctypes.c_float,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "const char*": ctypes.c_char_p,
    "const uint64_t*": ctypes.POINTER(ctypes.c_uint64),
}
# `in` is a keyword of Python.
_RENAMED = {"in": "inputs", "out": "outputs", "stored_out": "stored_outputs"}


def _type(name: str) -> Any:
    """Any other pointer is an address, which is 0 for NULL."""
    return ctypes.c_uint64 if "*" in name and name not in _TYPES else _TYPES[name]


def _member(declaration: str, inner: dict[str, Any]) -> tuple[str, Any]:
    kind, _, declared = declaration.strip().rpartition(" ")
    name, _, count = declared.rstrip("]").partition("[")
    item = inner.get(kind) or _type(kind)
    return _RENAMED.get(name, name), item * int(count) if count else item


def members(struct: str, **inner: Any) -> list[tuple[str, Any]]:
    """`inner` has the classes of the structs that it holds."""
    plain = re.sub(r"\(\*(\w+)\)[^;]*", r"* \1", _STRUCTS[struct])  # of pointers to functions
    return [_member(declaration, inner) for declaration in plain.split(";")[:-1]]


def result_types() -> dict[str, Any]:
    return {name: _type(kind) for kind, name in re.findall(r"QJ_API (.+?) (qj_\w+)\(", _SOURCE)}
