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


def _is_read_by_model() -> bool:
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
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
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


def _shape_of(module: Any) -> torch.Size:
    return torch.Size(module.shape[:: -1 if module.reads_transposed else 1])


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _floats_of(module: Any) -> torch.Tensor:
    dtype = module.float_type.dtype

    def values_of() -> torch.Tensor:
        message = (
            f"the model reads the weight of {module!r} itself, which expands it each time; "
            "give that layer to quantize_ as skip"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        values = torch.from_numpy(dequantize(module.packed)).to(dtype)
        return values.T.contiguous() if module.reads_transposed else values

    return _Floats.of(torch.empty(_shape_of(module), dtype=dtype, device="meta"), values_of)


class _Traced:
    """torch.compile cannot trace `_Floats`. With this, only a use of the values ends its graph."""

    def __init__(self, module: Any) -> None:
        self.module, self.shape = module, _shape_of(module)
        self.device, self.dtype = module.float_type.device, module.float_type.dtype

    def __getattr__(self, name: str) -> Any:
        return getattr(_floats_of(self.module), name)

    def __getitem__(self, index: Any) -> Any:
        return _floats_of(self.module)[index]

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_function__(cls, function: Any, _: Any, given: Any = (), options: Any = None) -> Any:
        given, options = tree_map_only(cls, lambda own: _floats_of(own.module), (given, options))
        return function(*given, **options or {})


def weight_of(module: Any) -> Any:
    """For a model, the weight of the module that this one replaced. For others, the bytes."""
    if torch.compiler.is_dynamo_compiling():
        return _Traced(module)
    return _floats_of(module) if _is_read_by_model() else module.blocks
