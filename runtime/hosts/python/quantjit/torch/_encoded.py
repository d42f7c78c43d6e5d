"""Tensors that have the shape and type of floats, but hold something else."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any, ClassVar, Self

import torch
from torch.utils._pytree import tree_map_only

from .. import _c

aten = torch.ops.aten
_CPU = torch.device("cpu")


class Encoded(torch.Tensor):
    """Operations that a subclass does not serve get its floats. None may write to it."""

    # By operation. One that returns None leaves the call to the floats.
    served: ClassVar[dict[Any, Callable[..., Any]]] = {}
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    @classmethod
    def _shell(cls, shape: Sequence[int], dtype: torch.dtype, **layout: Any) -> Self:
        # A view of an ordinary tensor must be one too.
        with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
            return cls._make_wrapper_subclass(cls, shape, dtype=dtype, device=_CPU, **layout)

    def dequantize(self) -> torch.Tensor:
        raise NotImplementedError

    def _complaint(self, operation: str) -> str | None:
        """The warning for an operation that needs the floats."""
        return None

    def _floats_for(self, operation: str) -> torch.Tensor:
        if complaint := self._complaint(operation):
            warnings.warn(complaint, RuntimeWarning, stacklevel=1)
        return self.dequantize()

    def numpy(self, *, force: bool = False) -> Any:
        values = self._floats_for("numpy").numpy(force=force)
        values.flags.writeable = False
        return values

    def share_memory_(self) -> Self:
        """That of Tensor would copy from a storage that is not there."""
        for inner in vars(self).values():
            if isinstance(inner, torch.Tensor):
                inner.share_memory_()  # type: ignore[no-untyped-call]
        return self

    def __dlpack__(self, **options: Any) -> Any:
        return self._floats_for("DLPack").__dlpack__(**options)

    def tolist(self) -> Any:
        return self._floats_for("tolist").tolist()

    @classmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        cls, operation: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        serve = cls.served.get(operation)
        if serve and (result := serve(*arguments, **options)) is not None:
            return result
        # In inference mode, torch has not yet split such operations as `to` and `reshape`.
        if (result := operation.decompose(*arguments, **options)) is not NotImplemented:
            return result
        _require_no_write(operation, arguments, options)
        name = operation.overloadpacket.__name__
        arguments, options = tree_map_only(
            Encoded, lambda own: own._floats_for(name), (arguments, options)
        )
        if not operation.is_view or torch.compiler.is_compiling():
            return operation(*arguments, **options)
        return tree_map_only(torch.Tensor, _View.of, operation(*arguments, **options))


def _require_no_write(operation: Any, arguments: Any, options: Any) -> None:
    formals = operation._schema.arguments
    given = dict(zip((formal.name for formal in formals), arguments, strict=False)) | options
    for formal in formals:
        if formal.is_write:
            tree_map_only(Encoded, _refuse_write, given.get(formal.name))


def _refuse_write(_: object) -> None:
    raise _c.ArgumentError(
        "this changes a weight or a cache that is packed; call model.dequantize() first, give "
        "the layer to quantize_ as skip, or use transformers' own cache"
    )


class _View(Encoded):
    """A view of floats that were made for one use, so that a write to it would be lost."""

    _floats: torch.Tensor

    @staticmethod
    def of(values: torch.Tensor) -> "_View":
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        view = _View._shell(values.shape, values.dtype, **layout)
        view._floats = values
        return view

    def dequantize(self) -> torch.Tensor:
        return self._floats

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self._floats)
