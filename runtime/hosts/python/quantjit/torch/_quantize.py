import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from .. import _c
from .._convert import Formats, Plan, PlannedTensor, Use, factor_for, plan_matrices
from .._format import Format
from .._product import Activations
from .._weights import Weights, dequantize, quantize
from ._modules import Experts, Packed
from ._replacing import (
    has_matrices,
    is_embedding,
    is_linear,
    mark_as_packed,
    obstacle,
    packed_like,
    shape_of,
)
from ._scaling import scaled
from ._threads import context

Model = TypeVar("Model", bound=nn.Module)
Group = list[tuple[str, nn.Module]]  # modules that share a weight

_EXPERT_MATRICES = ("gate_proj", "up_proj", "down_proj")
_log = logging.getLogger("quantjit")


def _pack(values: Any, planned: PlannedTensor) -> Weights:
    format = planned.format or Format("f32")
    try:
        if not planned.has_factor:
            return quantize(values, format, "panel", context=context(), favour_large=True)
        largest = values.abs().amax((-2, -1), keepdim=True).nan_to_num(0, 0).float()
        factors = largest.apply_(lambda value: factor_for(format, value))
        weights = quantize(values.float() / factors, format, context=context(), favour_large=True)
        return scaled(weights, np.ravel(factors.numpy()))
    except _c.ArgumentError as error:
        raise _c.ArgumentError(f"{planned.name}: {error}") from None


def _floats_of(module: Any) -> torch.Tensor:
    if isinstance(module, Packed):
        return torch.from_numpy(dequantize(module.packed))
    weight: torch.Tensor = module.weight.detach()
    return weight.T if isinstance(module, Conv1D) else weight


def _is_matrix(module: nn.Module) -> bool:
    return is_linear(module) or is_embedding(module)


def _experts_of(module: Any) -> list[Any]:
    """Gate, up and down, as packed modules or tensors."""
    if isinstance(module, Experts):
        return [module.gate, module.up, module.down]
    return [*module.gate_up_proj.detach().chunk(2, dim=1), module.down_proj.detach()]


def _pack_experts(module: Any, planned: list[PlannedTensor], act: Activations) -> Experts:
    gate, up, down = (
        _pack(_floats_of(matrix) if isinstance(matrix, Packed) else matrix, tensor)
        for matrix, tensor in zip(_experts_of(module), planned, strict=True)
    )
    activation = module.activation if isinstance(module, Experts) else module.act_fn
    return Experts(gate, up, down, activation, act=act).train(module.training)


def _matrices_of(group: Group, output: object) -> Iterator[tuple[str, Use, tuple[int, ...]]]:
    name, first = group[0]
    if not _is_matrix(first):
        for part, matrix in zip(_EXPERT_MATRICES, _experts_of(first), strict=True):
            yield f"{name}.{part}", "layer", tuple(matrix.shape)
        return
    modules = [module for _, module in group]
    looks_up, multiplies = any(map(is_embedding, modules)), any(map(is_linear, modules))
    is_output = (looks_up and multiplies) or any(module is output for module in modules)
    yield name, "output" if is_output else "lookup" if looks_up else "layer", shape_of(first)


def _matches(pattern: str, name: str) -> bool:
    try:
        return re.search(pattern, name) is not None
    except re.error as error:
        raise _c.ArgumentError(
            f"{pattern!r} is no regular expression ({error}); write .* for any text"
        ) from None


def _tied_groups(model: nn.Module, skip: Iterable[str]) -> tuple[list[Group], dict[str, list[str]]]:
    """The modules to pack, with those that share a weight together, and by their cause the names
    of those that cannot be."""
    patterns = [skip] if isinstance(skip, str) else list(skip)
    groups: dict[int, Group] = defaultdict(list)
    modules = dict(model.named_modules(remove_duplicate=False))
    for name, module in modules.items():
        if has_matrices(module):
            weight = module._parameters.get("weight")
            groups[id(module if weight is None else weight)].append((name, module))
    for pattern in patterns:
        if not any(_matches(pattern, name) for group in groups.values() for name, _ in group):
            raise _c.ArgumentError(
                f"skip has {pattern!r}, which matches no layer; correct or remove it"
            )

    def cause(name: str) -> str | None:
        if isinstance(modules[name.rpartition(".")[0]], nn.TransformerEncoderLayer):
            return "its parent multiplies by its weights"
        return obstacle(modules[name])

    chosen, left = [], defaultdict(list)
    for group in groups.values():
        if any(_matches(pattern, name) for pattern in patterns for name, _ in group):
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


def _plan(
    model: nn.Module, format: Format | str, pure: bool, formats: Formats, skip: Iterable[str]
) -> tuple[Plan, list[Group]]:
    groups, left = _tied_groups(model, skip)
    notes = [f"{_some(names)}: not packed, as {cause}" for cause, names in left.items()]
    if notes and not groups:
        raise _c.ArgumentError(f"no layer can be packed; {notes[0]}")
    if not groups or groups[0][0][0] == "":
        raise _c.ArgumentError(
            "the model has no layer below it to pack; wrap a single one in nn.Sequential"
        )
    output = getattr(model, "get_output_embeddings", lambda: None)()
    matrices = [matrix for group in groups for matrix in _matrices_of(group, output)]
    # The plan knows a shared weight by its first name, and a pattern may match any.
    rules: dict[str, Format | str] = {}
    for pattern, wanted in formats.items():
        shared = [g[0][0] for g in groups if any(_matches(pattern, name) for name, _ in g[1:])]
        rules["|".join([pattern, *(f"^{re.escape(name)}$" for name in shared)])] = wanted
    chosen = plan_matrices(matrices, format, pure, rules)
    chosen.warnings += notes
    return chosen, groups


def plan(
    model: nn.Module,
    format: Format | str,
    *,
    pure: bool = False,
    formats: Formats | None = None,
    skip: Iterable[str] = (),
) -> Plan:
    """What `quantize_` would give each matrix, and why. The model does not change."""
    return _plan(model, format, pure, formats or {}, skip)[0]


def quantize_(
    model: Model,
    format: Format | str,
    *,
    act: Activations = "i8",
    pure: bool = False,
    formats: Formats | None = None,
    skip: Iterable[str] = (),
) -> Model:
    """Packs the linear layers, embeddings and experts of a model, in place, and returns it.

    Sensitive matrices get more bits unless `pure` is set; the logger "quantjit" says which.
    `formats` maps regular expressions for the names of layers to a format or "keep". Those that
    match one in `skip` stay as they are. So do those that a packed module cannot stand in for, with
    a warning. On a failure, the model is unchanged.
    """
    chosen, groups = _plan(model, format, pure, formats or {}, skip)
    tensors = iter(chosen.tensors)
    packed: dict[str, nn.Module] = {}
    with torch.no_grad():
        for group in groups:
            first = group[0][1]
            planned = [next(tensors) for _ in _matrices_of(group, None)]
            if all(tensor.format is None for tensor in planned):
                continue
            if _is_matrix(first):
                shared = Packed(_pack(_floats_of(first), planned[0]))
                packed |= {name: packed_like(module, shared, act) for name, module in group}
            else:
                packed |= dict.fromkeys(dict(group), _pack_experts(first, planned, act))
    for line in chosen.warnings:
        warnings.warn(line, RuntimeWarning, stacklevel=2)
    for line in chosen.choices:
        _log.info("%s", line)
    for name, module in packed.items():
        model.set_submodule(name, module)
    if packed:
        mark_as_packed(model)
    return model
