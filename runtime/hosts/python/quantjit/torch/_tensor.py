"""A packed weight as a tensor, which any module can hold in place of its floats."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch import nn
from torch.nn import functional

from .. import _c
from .._weights import Weights
from . import _ops
from ._encoded import Encoded, aten
from ._layout import Part


class PackedTensor(Encoded):
    """Its `parts` follow one another along the outputs. It is (..., out, in), or if it
    `is_transposed`, (..., in, out)."""

    parts: tuple[Part, ...]
    act: str
    is_transposed: bool

    @staticmethod
    def of(
        parts: Sequence[Part | Weights],
        act: str = "auto",
        dtype: torch.dtype = torch.float32,
        is_transposed: bool = False,
    ) -> "PackedTensor":
        own = [part if isinstance(part, Part) else Part.of(part) for part in parts]
        *experts, _, inputs = own[0].shape
        sizes = sum(part.shape[-2] for part in own), inputs
        tensor = PackedTensor._shell((*experts, *sizes[:: -1 if is_transposed else 1]), dtype)
        tensor._hold(own)
        tensor.act, tensor.is_transposed = act, is_transposed
        return tensor

    def _hold(self, parts: Sequence[Part]) -> None:
        self.parts = tuple(parts)
        # torch.compile finds inner tensors only as attributes.
        for number, part in enumerate(parts):
            vars(self).update({f"blocks{number}": part.blocks, f"order{number}": part.input_order})

    def changed(self, **changes: Any) -> "PackedTensor":
        """With other arguments of `of`. The bytes are shared."""
        usual = {name: getattr(self, name) for name in ("parts", "act", "dtype", "is_transposed")}
        return PackedTensor.of(**usual | changes)

    @property
    def packed(self) -> Weights:
        """A view for quantjit's other functions, of shape (..., out, in)."""
        if len(self.parts) > 1:
            raise _c.ArgumentError("this holds a gate and an up; take parts[0].weights, and [1]")
        return self.parts[0].weights

    @property
    def is_compact(self) -> bool:
        """Whether it holds anything but plain floats."""
        return any(part.format.name not in ("f32", "f16", "bf16") for part in self.parts)

    def dequantize(self) -> torch.Tensor:
        parts = [_ops.expand(*part.stored) for part in self.parts]
        values: torch.Tensor = torch.cat(parts, -2) if parts[1:] else parts[0]
        return (values.mT if self.is_transposed else values).to(self.dtype).contiguous()

    def _complaint(self, operation: str) -> str:
        return (
            f"{operation} reads {self!r} itself, which expands it each time; if a model does "
            "that, give the layer to quantize_ as skip"
        )

    def __repr__(self) -> str:  # type: ignore[override]
        formats = " and ".join(part.format.name for part in self.parts)
        return f"PackedTensor({formats}, {tuple(self.shape)})"

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        names = [f"{kind}{n}" for n in range(len(self.parts)) for kind in ("blocks", "order")]
        layouts = tuple(part.layout for part in self.parts)
        facts = layouts, self.act, self.dtype, self.is_transposed
        return [name for name in names if getattr(self, name) is not None], facts

    @staticmethod
    def __tensor_unflatten__(inner: Any, facts: Any, *_: Any) -> "PackedTensor":
        parts = [
            Part(inner[f"blocks{number}"], layout, inner.get(f"order{number}"))
            for number, layout in enumerate(facts[0])
        ]
        return PackedTensor.of(parts, *facts[1:])

    def __reduce_ex__(self, protocol: Any) -> Any:
        facts = self.parts, self.act, self.dtype, self.is_transposed
        return (frozen, (self.detach(),)) if isinstance(self, nn.Parameter) else (self.of, facts)

    __deepcopy__ = None  # type: ignore[assignment]  # That of Tensor would not use the above.

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        with torch._C.DisableTorchFunctionSubclass():
            serve = _FUNCTIONS.get(function)
            if serve and (result := serve(*arguments, **options)) is not None:
                return result
            return function(*arguments, **options)

    # What leaves it packed.

    def _transposed(self, first: int = -2, second: int = -1) -> "PackedTensor | None":
        if {first % self.ndim, second % self.ndim} != {self.ndim - 2, self.ndim - 1}:
            return None
        return self.changed(is_transposed=not self.is_transposed)

    def _permuted(self, order: list[int]) -> "PackedTensor | None":
        moved = [axis for axis, source in enumerate(order) if axis != source % self.ndim]
        return self._transposed(*moved) if len(moved) == 2 else None

    def _cast(self, dtype: Any = None, device: Any = None, **_: Any) -> "PackedTensor | None":
        dtype = dtype or self.dtype
        stays = dtype.is_floating_point and dtype.itemsize > 1 and device in (None, self.device)
        return self.changed(dtype=dtype) if stays else None

    def _expert(self, axis: int, number: int) -> "PackedTensor | None":
        if (self.ndim, axis) != (3, 0):
            return None
        return self.changed(parts=[part.expert(number) for part in self.parts])

    def _take_over(self, source: torch.Tensor, *_: Any) -> "PackedTensor | None":
        """As load_state_dict does. An alias of a parameter could not pass that on."""
        if not (isinstance(self, nn.Parameter) and _are_alike([self, source], self.shape)):
            return None
        self._hold([part.copy() for part in source.parts])  # type: ignore[attr-defined]
        return self

    @staticmethod
    def _stack(matrices: Any, axis: int = 0) -> "PackedTensor | None":
        if axis != 0 or matrices[0].ndim != 2 or not _are_alike(matrices, matrices[0].shape):
            return None
        if any(len(matrix.parts) > 1 for matrix in matrices):
            return None
        part = Part.stacked([matrix.parts[0] for matrix in matrices])
        return matrices[0].changed(parts=[part]) if part else None

    @staticmethod
    def _join(halves: Any, axis: int = 0) -> "PackedTensor | None":
        """The gates and ups of experts."""
        first = halves[0]
        if len(halves) != 2 or first.ndim != 3 or not _are_alike(halves, first.shape):
            return None
        parts = first.parts + halves[1].parts
        is_along_outputs = axis % 3 == (2 if first.is_transposed else 1)
        return first.changed(parts=parts) if is_along_outputs and len(parts) == 2 else None

    served: ClassVar = {
        aten.detach.default: changed,
        aten.alias.default: changed,
        aten._to_copy.default: _cast,
        aten.t.default: _transposed,
        aten.transpose.int: _transposed,
        aten.permute.default: _permuted,
        aten.select.int: _expert,
        aten.copy_.default: _take_over,
        aten.stack.default: _stack,
        aten.cat.default: _join,
    }


def _are_alike(tensors: Any, shape: torch.Size) -> bool:
    return all(
        isinstance(tensor, PackedTensor)
        and (tensor.shape, tensor.is_transposed) == (shape, tensors[0].is_transposed)
        for tensor in tensors
    )


def frozen(values: torch.Tensor) -> nn.Parameter:
    return nn.Parameter(values, requires_grad=False)


def _require_frozen(weight: PackedTensor) -> None:
    if torch.is_grad_enabled() and weight.requires_grad:
        raise _c.ArgumentError(
            f"{weight!r} is to be trained, but packed weights are frozen; train an adapter, or "
            "give that layer to quantize_ as skip"
        )


def autocast(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else x


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def product(x: Any, weight: PackedTensor, bias: Any = None, experts: Any = None) -> torch.Tensor:
    """x times the matrix, or the chosen experts, whether or not the tensor is transposed."""
    _require_frozen(weight)
    x = autocast(x)
    if len(weight.parts) == 1:
        return _ops.times(x, weight.parts[0], bias, experts, weight.act)
    y = torch.cat([_ops.times(x, part, None, experts, weight.act) for part in weight.parts], -1)
    return y if bias is None else y + bias


def _is_packed(weight: Any, axes: int, *, transposed: bool) -> bool:
    return isinstance(weight, PackedTensor) and (weight.ndim, weight.is_transposed) == (
        axes,
        transposed,
    )


def _is_bias(bias: Any, weight: PackedTensor) -> bool:
    return bias is None or bias.shape == (weight.shape[1 if weight.is_transposed else 0],)


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    fits = _is_packed(weight, 2, transposed=False) and _is_bias(bias, weight)
    return product(input, weight, bias) if fits else None


def _addmm(input: Any, mat1: Any, mat2: Any, **options: Any) -> Any:
    fits = not options and _is_packed(mat2, 2, transposed=True) and _is_bias(input, mat2)
    return product(mat1, mat2, input) if fits else None


def _matmul(input: Any, other: Any, **options: Any) -> Any:
    if options:
        return None
    if _is_packed(other, 2, transposed=True):
        return product(input, other)
    if _is_packed(input, 2, transposed=False):
        return product(other, input) if other.ndim == 1 else product(other.mT, input).mT
    if _is_packed(other, 3, transposed=True) and input.shape[:-2] == other.shape[:1]:
        experts = torch.arange(len(other)).view(-1, 1, 1).expand(-1, input.shape[1], 1)
        return product(input, other, None, experts).squeeze(-2)
    return None


def _embedding(
    input: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None, **_: Any
) -> Any:
    if max_norm is not None or not _is_packed(weight, 2, transposed=False) or weight.parts[1:]:
        return None
    _require_frozen(weight)
    if _ops.is_watched(input):
        return _ops.rows_at(input, *weight.parts[0].stored, weight.shape[1], weight.dtype)
    return _ops.look_up(input, weight.packed, weight.dtype)


def _set_data(weight: Any, values: torch.Tensor) -> bool:
    """`weight.data = values` may leave a parameter of another class, as when tokens are added."""
    if not isinstance(weight, PackedTensor) and isinstance(values, PackedTensor):
        values = values._floats_for("data")
    torch.utils.swap_tensors(weight, nn.Parameter(values, weight.requires_grad))  # type: ignore[no-untyped-call]
    return True


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    functional.linear: _linear,
    functional.embedding: _embedding,
    torch.addmm: _addmm,
    torch.Tensor.data.__set__: _set_data,  # type: ignore[attr-defined]
    torch.Tensor.__matmul__: _matmul,
    **{
        getattr(home, name): _matmul
        for home in (torch, torch.Tensor)
        for name in ("matmul", "mm", "bmm")
    },
}
