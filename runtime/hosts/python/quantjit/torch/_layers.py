"""Which parameters of a model can be packed, and how a state_dict holds them: as plain arrays."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from ._layout import Part
from ._tensor import PackedTensor

ARRAYS = ("weight", "layout", "input_order")
# By parameter: the ways to store it, each with the start of the names of each part's arrays.
STEMS = {
    "weight": [[""]],
    "gate_up_proj": [["gate_up."], ["gate.", "up."]],
    "up_proj": [["up."]],
    "down_proj": [["down."]],
}


class Matrix(NamedTuple):
    """A parameter that products or look-ups read."""

    module: Any
    member: str

    @property
    def values(self) -> Any:
        return self.module._parameters[self.member]

    @property
    def is_transposed(self) -> bool:
        """Whether its inputs come before its outputs."""
        if self.member == "weight":
            return isinstance(self.module, Conv1D)
        if hasattr(self.module, "is_transposed"):
            return bool(self.module.is_transposed)
        gate_up, down = self.module.gate_up_proj, self.module.down_proj
        return bool(gate_up.shape[2] == 2 * down.shape[1])


def matrices_of(module: Any) -> list[Matrix]:
    """That of a linear layer or an embedding, or the two of experts."""
    if isinstance(module, nn.Linear | Conv1D | nn.Embedding):
        members, axes = ["weight"], 2
    else:
        first = "gate_up_proj" if getattr(module, "has_gate", True) else "up_proj"
        members, axes = [first, "down_proj"], 3
    found = (module._parameters.get(member) for member in members)
    is_plain = all(
        type(values) in (nn.Parameter, PackedTensor) and values.ndim == axes for values in found
    )
    return [Matrix(module, member) for member in members] if is_plain else []


def named_matrices(model: nn.Module) -> Iterator[tuple[str, Matrix]]:
    for path, module in model.named_modules(remove_duplicate=False):
        for matrix in matrices_of(module):
            yield f"{path}.{matrix.member}".lstrip("."), matrix


def take_packed(arrays: dict[str, Any], prefix: str, matrix: Matrix, act: str) -> Any:
    """Removes the matrix's arrays, and gives the tensor that they make, or None."""
    for stems in STEMS[matrix.member]:
        starts = [prefix + stem for stem in stems]
        if all(f"{start}{name}" in arrays for start in starts for name in ("weight", "layout")):
            parts = [
                Part(
                    arrays.pop(f"{start}weight"),
                    bytes(arrays.pop(f"{start}layout").numpy()).decode(errors="replace"),
                    arrays.pop(f"{start}input_order", None),
                )
                for start in starts
            ]
            for part in parts:
                _ = part.weights  # checks the bytes against their layout
            return PackedTensor.of(parts, act, matrix.values.dtype, matrix.is_transposed)
    return None


def _after_state_dict(module: nn.Module, state: dict[str, Any], prefix: str, _: object) -> None:
    for member, ways in STEMS.items():
        if not isinstance(state.get(prefix + member), PackedTensor):
            continue
        parts = state.pop(prefix + member).parts
        for stem, part in zip(ways[len(parts) - 1], parts, strict=True):
            layout = torch.frombuffer(bytearray(part.layout.encode()), dtype=torch.uint8)
            for name, array in zip(ARRAYS, (part.blocks, layout, part.input_order), strict=True):
                if array is not None:
                    state[prefix + stem + name] = array


def _are_floats(values: Any, shape: torch.Size) -> bool:
    return type(values) in (torch.Tensor, nn.Parameter) and values.shape == shape


def _before_load_state_dict(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    """A matrix takes on the format of what is loaded."""
    for matrix in matrices_of(module):
        name, own = prefix + matrix.member, matrix.values
        packed = take_packed(state, prefix, matrix, getattr(own, "act", "auto"))
        if packed is not None:
            state[name] = packed
        elif isinstance(own, PackedTensor) and _are_floats(state.get(name), own.shape):
            message = "what is loaded holds floats, so some layers do now; quantize_ packs them"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            own.data = torch.empty(own.shape, dtype=own.dtype)


def store_as_arrays(module: nn.Module) -> None:
    """So that safetensors, and torch.load with its defaults, can take the module's state_dict."""
    if _after_state_dict not in module._state_dict_hooks.values():
        module.register_state_dict_post_hook(_after_state_dict)  # type: ignore[no-untyped-call]
        module.register_load_state_dict_pre_hook(_before_load_state_dict)  # type: ignore[no-untyped-call]


def replace_parameters(model: nn.Module, by_id: dict[int, nn.Parameter]) -> None:
    """In every module that holds one, so that ties stay."""
    places = [
        (module, member, values)
        for module in model.modules()
        for member, values in module._parameters.items()
        if id(values) in by_id
    ]
    for module, member, values in places:
        setattr(module, member, by_id[id(values)])
