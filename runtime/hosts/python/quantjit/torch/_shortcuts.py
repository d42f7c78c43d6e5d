"""Faster ways through transformers' code, which only the marked modules of a packed model take.

Classes and functions are wrapped, and do as before for all others. A `forward` of the module's own
would refer back to it, and so keep its weights alive until the next garbage collection.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_MEMBER = "_quantjit_mark"
# By their wrappers.
_own_forwards: dict[Any, Callable[..., Any]] = {}


class _Mark:
    """It installs its wrappers when it is made, and so also when it is unpickled."""

    def __init__(self, install: Callable[..., None], *arguments: Any) -> None:
        install(*arguments)
        self._recipe = install, *arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _Mark, self._recipe


def mark(module: nn.Module, install: Callable[..., None], *arguments: Any) -> None:
    vars(module)[_MEMBER] = _Mark(install, *arguments)


def is_marked(module: Any) -> bool:
    return not torch.compiler.is_compiling() and _MEMBER in vars(module)


def unmark(model: nn.Module) -> None:
    for module in model.modules():
        vars(module).pop(_MEMBER, None)


def own_forward(kind: type[nn.Module]) -> Callable[..., Any]:
    forward = kind.forward
    return _own_forwards.get(forward, forward)


def wrap_forward(kind: type[nn.Module], shortcut: Callable[..., Any]) -> None:
    """For a marked module, `shortcut` gets the class's own function, and its arguments."""
    own = kind.forward
    if own in _own_forwards:
        return

    @functools.wraps(own)
    def forward(self: nn.Module, *arguments: Any, **options: Any) -> Any:
        if is_marked(self):
            return shortcut(own, self, *arguments, **options)
        return own(self, *arguments, **options)

    _own_forwards[forward] = own
    kind.forward = forward
