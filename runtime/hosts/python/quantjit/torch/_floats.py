"""What a model gets when it reads the `weight` of a packed module, which holds only bytes."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from .. import _c
from .._weights import dequantize

# These store, tie, move and count parameters.
_BOOKKEEPERS = ("torch.nn.modules.module", "transformers.modeling_utils")


@torch.compiler.disable  # type: ignore[untyped-decorator]
def is_read_by_model() -> bool:
    """Whether the nearest caller that is a module's method computes, as a forward or a hook."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        code, home = frame.f_code, frame.f_globals.get("__name__", "")
        is_method = "self" in code.co_varnames[:1] + code.co_freevars
        if is_method and not home.startswith("quantjit."):
            owner = frame.f_locals.get("self")
            if isinstance(owner, nn.Module):
                return home not in _BOOKKEEPERS or code.co_name in ("_call_impl", "inner")
    return False


class _Floats(torch.Tensor):
    """Read-only. Its shape and type cost nothing, and its values are made when they are used."""

    values_of: Callable[[], torch.Tensor]

    @staticmethod
    def of(like: torch.Tensor, values_of: Callable[[], torch.Tensor]) -> torch.Tensor:
        tensor = _Floats._make_wrapper_subclass(
            _Floats, like.shape, like.stride(), like.storage_offset(), dtype=like.dtype
        )
        tensor.values_of = values_of
        return tensor

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        formals = function._schema.arguments
        given = dict(zip((formal.name for formal in formals), arguments, strict=False))
        given |= options or {}
        if any(formal.is_write and isinstance(given.get(formal.name), cls) for formal in formals):
            raise _c.ArgumentError(
                "the model changes a weight that is packed; give its layer to quantize_ as skip"
            )
        arguments, options = tree_map_only(cls, lambda own: own.values_of(), (arguments, options))
        result = function(*arguments, **options or {})
        if not function.is_view:
            return result
        # A write to a view would be lost as well.
        return tree_map_only(torch.Tensor, lambda view: cls.of(view, lambda: view), result)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def stand_in(module: Any) -> torch.Tensor:
    """The weight of the module that this one replaced."""
    dtype, order = module.float_type.dtype, -1 if module.reads_transposed else 1

    def values_of() -> torch.Tensor:
        message = (
            f"the model reads the weight of {module!r} itself, which expands it each time; "
            "give that layer to quantize_ as skip"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        values = torch.from_numpy(dequantize(module.packed)).to(dtype)
        return values.T.contiguous() if module.reads_transposed else values

    return _Floats.of(torch.empty(module.shape[::order], dtype=dtype, device="meta"), values_of)
