import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from .. import _c
from .._format import Format, as_format
from .._product import Activations
from .._weights import Weights, dequantize, quantize
from ._modules import Experts, Packed
from ._replacing import has_matrices, is_embedding, is_linear, mark_as_packed, obstacle, packed_like
from ._threads import context

# Formats with short blocks, the smallest first.
_FALLBACKS = ("iq4_nl", "q5_0", "q8_0", "f16", "f32")

Model = TypeVar("Model", bound=nn.Module)


def _bits(format: Format) -> float:
    return 8 * format.block_bytes / format.block_weights


class _Packer:
    def __init__(self, format: Format) -> None:
        self._format = format
        self.fallbacks: dict[tuple[str, int], list[str]] = defaultdict(list)

    def pack(self, name: str, values: Any) -> Weights:
        inputs = values.shape[-1]
        format = self._format
        if inputs % format.in_multiple:
            fitting = [
                other for other in map(Format, _FALLBACKS) if inputs % other.in_multiple == 0
            ]
            format = next(
                (other for other in fitting if _bits(other) >= _bits(format)), fitting[-1]
            )
            self.fallbacks[format.name, inputs].append(name)
        try:
            return quantize(values, format, "panel", context=context(), favour_large=True)
        except _c.ArgumentError as error:
            raise _c.ArgumentError(f"{name}: {error}") from None


def _floats_of(module: Any) -> Any:
    if isinstance(module, Packed):
        return dequantize(module.packed)
    return module.weight.detach().T if isinstance(module, Conv1D) else module.weight.detach()


def _pack_experts(name: str, module: Any, packer: _Packer, act: Activations) -> Experts:
    if isinstance(module, Experts):
        matrices, activation = (
            map(_floats_of, (module.gate, module.up, module.down)),
            module.activation,
        )
    else:
        matrices = iter((*module.gate_up_proj.detach().chunk(2, dim=1), module.down_proj.detach()))  # type: ignore[assignment]
        activation = module.act_fn
    gate, up, down = (packer.pack(name, matrix) for matrix in matrices)
    return Experts(gate, up, down, activation, act=act).train(module.training)


def _tied_groups(
    model: nn.Module, skip: Iterable[str]
) -> tuple[list[list[tuple[str, nn.Module]]], dict[str, list[str]]]:
    """The modules to pack, with those that share a weight together, and by their cause the names
    of those that cannot be."""
    patterns = [skip] if isinstance(skip, str) else list(skip)
    groups: dict[int, list[tuple[str, nn.Module]]] = defaultdict(list)
    modules = dict(model.named_modules(remove_duplicate=False))
    for name, module in modules.items():
        if has_matrices(module):
            weight = module._parameters.get("weight")
            groups[id(module if weight is None else weight)].append((name, module))
    for pattern in patterns:
        if not any(re.search(pattern, name) for group in groups.values() for name, _ in group):
            raise _c.ArgumentError(
                f"skip has {pattern!r}, which matches no layer; correct or remove it"
            )

    def cause(name: str) -> str | None:
        if isinstance(modules[name.rpartition(".")[0]], nn.TransformerEncoderLayer):
            return "its parent multiplies by its weights"
        return obstacle(modules[name])

    chosen, left = [], defaultdict(list)
    for group in groups.values():
        if any(re.search(pattern, name) for pattern in patterns for name, _ in group):
            continue
        causes = {name: cause(name) for name, _ in group}
        if blocked := next((name for name in causes if causes[name]), None):
            for name in causes:
                left[causes[name] or f"it shares its weight with {blocked}"].append(name)
        else:
            chosen.append(group)
    return chosen, left


def _some(names: list[str]) -> str:
    return f"{names[0]} and {len(names) - 1} more" if names[1:] else names[0]


def quantize_(
    model: Model, format: Format | str, *, act: Activations = "i8", skip: Iterable[str] = ()
) -> Model:
    """Packs the linear layers, embeddings and experts of a model, in place, and returns it.

    `skip` has regular expressions for the names of layers that stay as they are. So do those that a
    packed module cannot stand in for, with a warning. On a failure, the model is unchanged.
    """
    packer = _Packer(as_format(format))
    groups, left = _tied_groups(model, skip)
    notes = [f"{_some(names)}: not packed, as {cause}" for cause, names in left.items()]
    if notes and not groups:
        raise _c.ArgumentError(f"no layer can be packed; {notes[0]}")
    if not groups or groups[0][0][0] == "":
        raise _c.ArgumentError(
            "the model has no layer below it to pack; wrap a single one in nn.Sequential"
        )
    packed: dict[str, nn.Module] = {}
    with torch.no_grad():
        for group in groups:
            name, first = group[0]
            if is_linear(first) or is_embedding(first):
                shared = Packed(packer.pack(name, _floats_of(first)))
                packed |= {name: packed_like(module, shared, act) for name, module in group}
            else:
                packed |= dict.fromkeys(dict(group), _pack_experts(name, first, packer, act))
    for (fallback, inputs), names in packer.fallbacks.items():
        message = f"{_some(names)}: rows of {inputs} do not fit {as_format(format).name}"
        notes.append(f"{message}; using {fallback}")
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=2)
    for name, module in packed.items():
        model.set_submodule(name, module)
    mark_as_packed(model)
    return model
