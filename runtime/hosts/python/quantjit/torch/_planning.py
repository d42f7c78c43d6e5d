"""The library's recipe, for the matrices of a torch model."""

import logging
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from torch import nn

from .. import _c
from .._convert import Formats, Plan, PlannedTensor, Use, factor_for, plan_matrices
from .._format import Format
from .._weights import Weights, quantize
from ._layers import Matrix, matrices_of
from ._scaling import scaled
from ._tensor import PackedTensor, frozen
from ._threads import context

Group = dict[str, Any]  # layers that share their weights, by name
# By the name of a parameter: what each of its parts gets.
Targets = dict[str, list[PlannedTensor]]

# More of a model than this is not left in floats without a word.
_NOTABLE_SHARE = 0.05


def _pack_part(values: Any, planned: PlannedTensor) -> Weights:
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


def pack(values: Any, matrix: Matrix, planned: list[PlannedTensor], act: str) -> nn.Parameter:
    """`values` have the matrix's shape."""
    floats = values.detach()
    if isinstance(floats, PackedTensor):
        floats = floats.float().dequantize()
    halves = (floats.mT if matrix.is_transposed else floats).chunk(len(planned), -2)
    parts = list(map(_pack_part, halves, planned))
    return frozen(PackedTensor.of(parts, act, values.dtype, matrix.is_transposed))


def _parts_of(path: str, matrix: Matrix) -> list[tuple[str, tuple[int, ...]]]:
    """The names and shapes by which the recipe knows them."""
    *experts, outputs, inputs = matrix.values.shape
    if matrix.is_transposed:
        outputs, inputs = inputs, outputs
    if matrix.member == "gate_up_proj" and getattr(matrix.module, "is_concatenated", True):
        return [
            (f"{path}.{half}_proj", (*experts, outputs // 2, inputs)) for half in ("gate", "up")
        ]
    return [(f"{path}.{matrix.member}" if experts else path, (*experts, outputs, inputs))]


def _use_of(group: Group, output: object) -> Use:
    looks_up = [isinstance(module, nn.Embedding) for module in group.values()]
    if any(looks_up) != all(looks_up) or any(module is output for module in group.values()):
        return "output"
    return "lookup" if any(looks_up) else "layer"


def _matches(pattern: str, names: Iterable[str]) -> bool:
    try:
        return any(map(re.compile(pattern).search, names))
    except re.error as error:
        raise _c.ArgumentError(
            f"{pattern!r} is no regular expression ({error}); write .* for any text"
        ) from None


def _without_adapters(model: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """PEFT's own layers are small, and are there to be trained."""
    adapters: tuple[str, ...] = ("prompt_encoder.",)
    for path, module in model.named_modules(remove_duplicate=False):
        adapters += tuple(f"{path}.{name}." for name in getattr(module, "adapter_layer_names", ()))
        if not path.startswith(adapters):
            yield path, module


def _groups(model: nn.Module, ties: Mapping[str, str]) -> list[Group]:
    groups: dict[int, Group] = defaultdict(dict)
    for path, module in _without_adapters(model):
        if matrices := matrices_of(module):
            source = ties.get(f"{path}.{matrices[0].member}")
            groups[id(model.get_parameter(source) if source else matrices[0].values)][path] = module
    # Such an embedding writes to its weights.
    return [
        group
        for group in groups.values()
        if all(getattr(module, "max_norm", None) is None for module in group.values())
    ]


def _note_on_floats(model: nn.Module, groups: list[Group]) -> list[str]:
    layers = (module for group in groups for module in group.values())
    known = {id(matrix.values) for module in layers for matrix in matrices_of(module)}
    sizes = {
        f"{path}.{name}".lstrip("."): values.numel()
        for path, module in _without_adapters(model)
        for name, values in module.named_parameters(recurse=False)
        if values.ndim > 1 and id(values) not in known
    }
    share = sum(sizes.values()) / sum(values.numel() for values in model.parameters())
    if share < _NOTABLE_SHARE:
        return []
    return [
        f"{share:.0%} of the weights stay floats, such as {max(sizes, key=sizes.__getitem__)}: "
        "they are no plain parameters of linear layers, embeddings or experts"
    ]


def plan_model(
    model: nn.Module,
    format: Format | str,
    pure: bool,
    formats: Formats | None,
    skip: Iterable[str],
    ties: Mapping[str, str],
) -> tuple[Plan, Targets]:
    """`ties` has the source of each parameter that is not tied yet, but will be."""
    groups = _groups(model, ties)
    if not groups or "" in groups[0]:
        raise _c.ArgumentError(
            "the model has no layer below it to pack; wrap a single one in nn.Sequential"
        )
    notes = _note_on_floats(model, groups)
    patterns = [skip] if isinstance(skip, str) else list(skip)
    for pattern in patterns:
        if not any(_matches(pattern, group) for group in groups):
            raise _c.ArgumentError(
                f"skip has {pattern!r}, which matches no layer; correct or remove it"
            )
    groups = [group for group in groups if not any(_matches(p, group) for p in patterns)]
    if not groups:
        raise _c.ArgumentError("skip matches every layer; leave one to pack")

    # The plan knows a shared weight by its first name, and a pattern may match any.
    firsts = [next(iter(group.items())) for group in groups]
    rules: dict[str, Format | str] = {}
    for pattern, wanted in (formats or {}).items():
        shared = [first for first, *others in groups if _matches(pattern, others)]
        rules["|".join([pattern, *(f"^{re.escape(name)}$" for name in shared)])] = wanted
    output = getattr(model, "get_output_embeddings", lambda: None)()
    parts = [
        (name, _use_of(group, output), shape)
        for group, (path, module) in zip(groups, firsts, strict=True)
        for matrix in matrices_of(module)
        for name, shape in _parts_of(path, matrix)
    ]
    plan = plan_matrices(parts, format, pure, rules)
    plan.warnings += notes

    tensors = iter(plan.tensors)
    targets: Targets = {}
    for group, (path, module) in zip(groups, firsts, strict=True):
        own = {m.member: [next(tensors) for _ in _parts_of(path, m)] for m in matrices_of(module)}
        if any(tensor.format for planned in own.values() for tensor in planned):
            targets |= {f"{name}.{member}": own[member] for name in group for member in own}
    return plan, targets


def report(plan: Plan) -> None:
    for line in plan.warnings:
        warnings.warn(line, RuntimeWarning, stacklevel=3)
    for line in plan.choices:
        logging.getLogger("quantjit").info("%s", line)
