"""After a load, every tensor of the model was stored, and every stored one has a place."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import nn
from transformers.core_model_loading import (
    WeightConverter,
    WeightRenaming,
    dot_natural_key,
    rename_source_key,
)

from .. import _c
from ._layers import Matrix, matrices_of
from ._modules import ScaledActivation

ONE_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(\w+)\.weight")
# Constants that older versions of transformers stored, and what serves only to round activations.
_IDLE = (
    r"\.inv_freq$|\.(attn|attention)\.(masked_)?bias$|\.position_ids$|\.causal_mask$"
    r"|\.(q|k|v|kv|prob)_(scale|zero_point)$"
)


def require_shape(name: str, stored: Sequence[int], needed: Sequence[int]) -> None:
    if stored != needed:
        raise _c.ArgumentError(
            f"{name} has the shape {tuple(stored)}, but the config gives it {tuple(needed)}; "
            "check that both are of one model"
        )


def require_all_experts(names: Iterable[str]) -> None:
    """transformers stacks those that it finds, whatever their numbers."""
    stacks: dict[str, dict[str, dict[int, str]]] = defaultdict(lambda: defaultdict(dict))
    for found in filter(None, map(ONE_EXPERT.fullmatch, names)):
        stacks[found[1]][found[3]][int(found[2])] = found[0]
    for projections in stacks.values():
        count = min(map(len, projections.values()))
        for experts in projections.values():
            if max(experts) >= count:
                raise _c.ArgumentError(
                    f"there is no place for {experts[max(experts)]}, as only {count} of those "
                    "experts are complete; check that the files are of one checkpoint"
                )


def _tensors_of(model: Any) -> dict[str, torch.Tensor]:
    """Those that a checkpoint must hold."""
    computed = dict(model.named_non_persistent_buffers(remove_duplicate=False))
    buffers = model.named_buffers(remove_duplicate=False)
    stored = {name: values for name, values in buffers if name not in computed}
    return dict(model.named_parameters(remove_duplicate=False)) | stored


def _targets_of(model: Any, stored: Iterable[str], own: Mapping[str, Any]) -> dict[str, str]:
    """By stored name, the model's, as transformers has found it."""
    renamings, converters = (
        [step for step in model._weight_conversions if isinstance(step, kind)]
        for kind in (WeightRenaming, WeightConverter)
    )
    targets, claimed = {}, set()
    for name in sorted(stored, key=dot_natural_key):
        target, role = rename_source_key(name, renamings, converters, model.base_model_prefix, own)
        if target not in own and name in own:
            target, role = name, None
        # Only the tensors of a list, such as one for each expert, may share a target and a role.
        claim = target, role, *re.findall(r"\.\d+\.", name if role else "")
        if claim in claimed:
            raise _c.ArgumentError(f"two stored tensors are the model's {target}; remove one")
        claimed.add(claim)
        targets[name] = target
    return targets


def _without(names: Iterable[str], patterns: Iterable[str] | None) -> list[str]:
    idle = re.compile("|".join(f"(?:{pattern})" for pattern in (_IDLE, *(patterns or ()))))
    return [name for name in names if not idle.search(name)]


def _is_head(model: Any, name: str) -> bool:
    """Whoever asks for another task than generation, or for a bare model, has its own head."""
    start = name.partition(".")[0]
    is_in_base = start == model.base_model_prefix or hasattr(model.base_model, start)
    was_saved_so = type(model).__name__ in (model.config.architectures or ())
    return not (is_in_base or was_saved_so or model.can_generate())


def _module(model: Any, path: str) -> Any:
    try:
        return model.get_submodule(path)
    except AttributeError:
        return None


def _is_activation(module: Any) -> bool:
    kind = type(module)
    return "activation" in kind.__module__ or "gelu" in kind.__name__.lower()


def _sizes(matrix: Matrix) -> tuple[int, ...]:
    return tuple(matrix.values.shape[:: -1 if matrix.is_transposed else 1])


def _apply(model: Any, name: str, values: torch.Tensor) -> bool:
    """What quantizers add to a model, and what it computes itself. Returns whether it is such."""
    path, _, member = name.rpartition(".")
    module, parent = _module(model, path), _module(model, path.rpartition(".")[0])
    if isinstance(present := getattr(module, member, None), torch.Tensor):
        return present.shape == values.shape and torch.allclose(
            present.float(), values.float(), rtol=1e-2, atol=1e-2
        )
    if member == "bias" and not values.float().any():
        return True  # GPTQ's writers give every layer one.
    if member == "bias" and type(module) is nn.Linear:
        require_shape(name, values.shape, module.weight.shape[:1])
        module.bias = nn.Parameter(values.to(module.weight.dtype))
        return True
    if member == "scales" and _is_activation(module) and values.is_floating_point():
        matrices = [matrix for layer in parent.children() for matrix in matrices_of(layer)]
        if any(_sizes(matrix)[1:] == values.shape for matrix in matrices):
            model.set_submodule(path, ScaledActivation(module, values.to(model.dtype)).eval())
            return True
    return False


def require_all_placed(
    model: Any, stored: Mapping[str, torch.Tensor], unexplained: Iterable[str] = ()
) -> None:
    """`unexplained` names the arrays that hold no ordinary floats, and belong to no scheme."""
    own = _tensors_of(model)
    targets = _targets_of(model, stored, own)
    for name in unexplained:
        present = own.get(targets.get(name, ""))
        is_cast = present is not None and present.is_floating_point()
        if is_cast and (kind := stored[name].dtype) != torch.float64:
            raise _c.ArgumentError(
                f"{name} holds {kind}, which the config does not explain; check the config"
            )

    # transformers has marked each tensor that it loaded.
    absent = (name for name in own if not getattr(own[name], "_is_hf_initialized", False))
    absent = (name for name in absent if not _is_head(model, name))
    if missing := _without(absent, model._keys_to_ignore_on_load_missing):
        raise _c.ArgumentError(
            f"the model lacks {len(missing)} tensors, such as {missing[0]}; check that the "
            "config is theirs, or if it is no causal language model, pass its model_class"
        )

    sources = {target: name for name, target in targets.items() if target not in own}
    left = _without(sources, model._keys_to_ignore_on_load_unexpected)
    left = [name for name in left if not _is_head(model, name)]
    if names := [sources[name] for name in left if not _apply(model, name, stored[sources[name]])]:
        raise _c.ArgumentError(
            f"{type(model).__name__} has no place for {len(names)} stored tensors, such as "
            f"{names[0]}; check that the config is theirs, or pass their model_class"
        )
