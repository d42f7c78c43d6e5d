"""Quantizing whole models: what each tensor gets, and GGUF files."""

import ctypes
import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from concurrent import futures
from itertools import count, takewhile
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from . import _c
from ._context import Context, default_context
from ._format import Format, as_format
from ._model import _open_gguf

Use = Literal["layer", "lookup", "output"]
Formats = Mapping[str, Format | str]

_KEEP = "keep"
_PURE = 1
_STOP = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


class PlannedTensor(NamedTuple):
    name: str
    format: Format | None  # None if it stays as it is
    reason: str
    size: int
    has_factor: bool


class Plan:
    """What each of the `tensors` of a model gets, and the `size` of the result. Print it."""

    def __init__(self, handle: _c.Handle) -> None:
        self._handle = handle
        info = _c.query(_c.PlanInfo, "qj_plan_get_info", handle)
        self.size: int = info.size
        self.choices = _c.text(info.choices).splitlines()
        self.warnings = _c.text(info.warnings).splitlines()
        self.tensors = [self._tensor(index) for index in range(info.tensor_count)]

    def _tensor(self, index: int) -> PlannedTensor:
        info = _c.query(_c.PlannedTensor, "qj_plan_get_tensor", self._handle, index)
        format = Format._of(_c.Handle(info.format, None, self._handle)) if info.format else None
        name = info.name.decode(errors="surrogateescape")
        return PlannedTensor(name, format, _c.text(info.reason), info.size, bool(info.has_factor))

    def __str__(self) -> str:
        width = max((len(tensor.name) for tensor in self.tensors), default=0)
        lines = [
            f"{name:{width}}  {format.name if format else 'kept':8}  {reason}".rstrip()
            for name, format, reason, *_ in self.tensors
        ]
        return "\n".join([*lines, f"{self.size / 1e6:.1f} MB"])

    def _warn(self) -> None:
        for line in self.warnings:
            warnings.warn(line, RuntimeWarning, stacklevel=3)


def _plan(
    function: str, format: Format | str, pure: bool, formats: Formats, *arguments: object
) -> Plan:
    mix = ctypes.c_int()
    if isinstance(format, Format):
        main = format._handle
    else:
        main = _c.create("format", "qj_recipe_find", _c.c_name(format), mix)
    patterns = [ctypes.create_string_buffer(_c.c_name(pattern)) for pattern in formats]
    targets = [None if value == _KEEP else as_format(value) for value in formats.values()]
    addresses = [target._handle.address if target else 0 for target in targets]
    rules = np.array(list(zip(map(ctypes.addressof, patterns), addresses, strict=True)), np.uint64)
    recipe = _c.Recipe(
        format=main.address,
        mix=_PURE if pure else mix.value,
        rules=_c.address_of(rules),
        rule_count=len(rules),
    )
    return Plan(_c.create("plan", function, recipe, *arguments))


def plan_matrices(
    matrices: Sequence[tuple[str, Use, Sequence[int]]],
    format: Format | str,
    pure: bool,
    formats: Formats,
) -> Plan:
    """Each matrix has a name, a use and the shape (out, in) or (experts, out, in)."""
    items = (_c.ModelMatrix * len(matrices))(
        *(
            _c.ModelMatrix(_c.c_name(name), get_args(Use).index(use), *shape[-2:], *shape[:-2])
            for name, use, shape in matrices
        )
    )
    return _plan("qj_plan_matrices", format, pure, formats, items, len(items))


def factor_for(format: Format, largest: float) -> float:
    factor = ctypes.c_float()
    _c.call("qj_format_factor", format._handle, float(largest), factor)
    return factor.value


def _save(plan: Plan, context: Context, path: Path) -> None:
    """On another thread, since ctypes would swallow a Ctrl-C that came up in a callback."""
    has_left = threading.Event()
    stop = _STOP(lambda _: has_left.is_set())
    arguments = os.fsencode(path), ctypes.cast(stop, ctypes.c_void_p).value, None
    with futures.ThreadPoolExecutor(1) as thread:
        try:
            work = thread.submit(_c.call, "qj_plan_save", plan._handle, context._handle, *arguments)
            while not work.done():
                futures.wait([work], 0.1)  # Windows cannot interrupt a wait
        finally:
            has_left.set()
    work.result()


def convert(
    source: str | os.PathLike[str],
    out: str | os.PathLike[str] | None,
    format: Format | str,
    *,
    pure: bool = False,
    formats: Formats | None = None,
    importance: str | os.PathLike[str] | None = None,
    types: Mapping[int, Format | str] | None = None,
    context: Context | None = None,
) -> Plan:
    """Quantizes a GGUF model into the file `out`, or with None only says what would be done.

    `formats` maps regular expressions for names to a format or "keep". `importance` is a file from
    llama-imatrix. `out` is replaced only when it is complete.
    """
    model = _open_gguf(_c.existing_path(source), types or {})
    weighing = None if importance is None else _c.existing_path(importance)
    plan = _plan("qj_plan_gguf", format, pure, formats or {}, model, weighing)
    plan._warn()
    if out is None:
        return plan
    target = Path(out).resolve()
    parts = (_c.result_of("qj_gguf_part_path", model, n) for n in count())
    inputs = [os.fsdecode(path) for path in (*takewhile(bool, parts), weighing) if path]
    if target.exists() and (not target.is_file() or any(map(target.samefile, inputs))):
        raise _c.ArgumentError(f"{out} is an input, or no regular file; choose another path")
    _save(plan, context or default_context(), target)
    return plan
