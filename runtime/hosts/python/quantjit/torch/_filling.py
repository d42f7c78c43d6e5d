"""Puts stored tensors into a model whose parameters are still empty."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import _c
from .._product import Activations
from .._weights import Weights, dequantize
from ._modules import Experts, Packed, ScaledActivation
from ._replacing import (
    has_matrices,
    is_embedding,
    is_experts,
    is_linear,
    mark_as_packed,
    packed_like,
    shape_of,
)

_PROJECTIONS = {
    "gate_proj": "gate",
    "up_proj": "up",
    "down_proj": "down",
    "w1": "gate",
    "w3": "up",
    "w2": "down",
}
_PROJECTIONS |= {role: role for role in ("gate", "up", "down")}
_EXPERT = re.compile(rf"(.*\.experts)\.(?:(\d+)\.)?({'|'.join(_PROJECTIONS)})\.weight")
# Constants that older versions of transformers stored, and what serves only to round activations.
_IDLE = re.compile(
    r"\.inv_freq$|\.(attn|attention)\.(masked_)?bias$|\.position_ids$|\.causal_mask$"
    r"|\.(q|k|v|kv|prob)_(scale|zero_point)$"
)


def _is_plain(weights: Weights | Packed) -> bool:
    return isinstance(weights, Weights) and weights.format.name in ("f32", "f16", "bf16")


def _is_same(present: Any, values: torch.Tensor) -> bool:
    return (
        isinstance(present, torch.Tensor)
        and present.shape == values.shape
        and torch.allclose(present.float(), values.float(), rtol=1e-2, atol=1e-2)
    )


def _is_activation(module: Any) -> bool:
    kind = type(module)
    return "activation" in kind.__module__ or "gelu" in kind.__name__.lower()


def _without(names: list[str], patterns: Iterable[str | re.Pattern[str]]) -> list[str]:
    return [name for name in names if not any(re.search(pattern, name) for pattern in patterns)]


def _stacked(name: str, matrices: dict[int, Weights]) -> Weights:
    first = next(iter(matrices.values()))
    for number in range(len(matrices)):
        matrix = matrices.get(number)
        if (
            not matrix
            or (matrix.format, matrix.shape) != (first.format, first.shape)
            or matrix.input_order is not None
        ):
            raise _c.ArgumentError(
                f"expert {number} of {name} is missing, differs from the others or has its inputs "
                "reordered; use a checkpoint without act-order, whose experts are alike"
            )
    data = np.concatenate([matrices[number].data for number in range(len(matrices))])
    return Weights(first.format, (len(matrices), *first.shape), data, order=first.order)


class Filler:
    def __init__(self, model: Any, act: Activations) -> None:
        self.model = model
        self.unexpected: list[str] = []
        self._filled: set[str] = set()
        self._stored_buffers = model.state_dict().keys() & dict(model.named_buffers()).keys()
        self._act, self._dtype = act, model.dtype
        self._expanded: list[str] = []
        self._single: dict[tuple[str, str], dict[int, Weights]] = defaultdict(dict)
        self._stacks: dict[str, dict[str, Weights | Packed]] = defaultdict(dict)

    def _module(self, path: str) -> Any:
        try:
            return self.model.get_submodule(path)
        except AttributeError:
            return None

    def is_expert(self, name: str) -> bool:
        found = _EXPERT.fullmatch(name)
        return found is not None and is_experts(self._module(found[1]))

    def is_vocabulary(self, name: str) -> bool:
        module = self._module(name.removesuffix(".weight"))
        ends = (self.model.get_input_embeddings(), self.model.get_output_embeddings())
        return module in ends and (is_linear(module) or is_embedding(module))

    def _claim(self, name: str) -> None:
        if name in self._filled:
            raise _c.ArgumentError(f"two stored tensors are the model's {name}; remove one")
        self._filled.add(name)

    def put_packed(self, name: str, weights: Weights | Packed) -> None:
        path = name.removesuffix(".weight")
        module = self._module(path)
        if self.is_expert(name):
            self._claim(name)
            self._put_expert(name, weights)
        elif is_linear(module) or is_embedding(module):
            self._claim(name)
            _require_shape(name, weights.shape, shape_of(module))
            self.model.set_submodule(path, packed_like(module, weights, self._act))
        else:
            values = torch.from_numpy(
                dequantize(weights.packed if isinstance(weights, Packed) else weights)
            )
            is_transposed = getattr(self._module(name.rpartition(".")[0]), "is_transposed", False)
            if self.put_floats(name, values.mT if is_transposed else values) and not _is_plain(
                weights
            ):
                self._expanded.append(name)

    def _put_expert(self, name: str, weights: Any) -> None:
        path, number, projection = _EXPERT.findall(name)[0]
        role, module = _PROJECTIONS[projection], self._module(path)
        experts, width, hidden = module.down_proj.shape
        if role in self._stacks[path] or (number and int(number) >= experts):
            self.unexpected.append(name)
            return
        if number:
            self._single[path, role][int(number)] = weights
            if len(self._single[path, role]) < experts:
                return
            weights = _stacked(path, self._single.pop((path, role)))
        _require_shape(
            name,
            weights.shape,
            (experts, width, hidden) if role == "down" else (experts, hidden, width),
        )
        self._stacks[path][role] = Packed(weights)
        if len(self._stacks[path]) == 3:
            self.model.set_submodule(
                path, Experts(**self._stacks.pop(path), activation=module.act_fn, act=self._act)
            )

    def put_floats(self, name: str, values: torch.Tensor) -> bool:
        """Returns whether the model has a place for them."""
        path, _, member = name.rpartition(".")
        module = self._module(path)
        present = getattr(module, member, None)
        self._claim(name)
        if present is None:
            return self._add(name, values)
        if not isinstance(present, torch.Tensor) or member in module._non_persistent_buffers_set:
            # The model computes such a buffer itself.
            self.unexpected += [] if _is_same(present, values) else [name]
            return False
        _require_shape(name, tuple(values.shape), tuple(present.shape))
        if (
            present.is_floating_point() != values.is_floating_point()
            or values.element_size() == 1 < present.element_size()
        ):
            raise _c.ArgumentError(
                f"{name} holds {values.dtype}, which the config does not explain; check the config"
            )
        values = values.to(present.dtype, copy=True, memory_format=torch.contiguous_format)
        is_parameter = isinstance(present, nn.Parameter)
        setattr(
            module, member, nn.Parameter(values, present.requires_grad) if is_parameter else values
        )
        return True

    def _add(self, name: str, values: torch.Tensor) -> bool:
        """What quantizers add to a model. Returns whether it is such."""
        path, _, member = name.rpartition(".")
        module, parent = self._module(path), self._module(path.rpartition(".")[0])
        if member == "bias" and not values.float().any():
            return True  # GPTQ's writers give every layer one.
        if member == "bias" and is_linear(module):
            _require_shape(name, tuple(values.shape), shape_of(module)[:1])
            module.bias = nn.Parameter(values.to(self._dtype, copy=True))
            return True
        if member == "scales" and _is_activation(module) and values.is_floating_point():
            layers = [layer for layer in parent.children() if has_matrices(layer)]
            if any(shape_of(layer)[1:] == values.shape for layer in layers):
                scales = values.to(self._dtype, copy=True)
                self.model.set_submodule(path, ScaledActivation(module, scales))
                return True
        self.unexpected.append(name)
        return False

    def _require_all_placed(self) -> None:
        # Experts that did not become a module, since floats took their place.
        waiting = [f"{path}.{role}" for path, role in self._single]
        waiting += [f"{path}.{role}" for path, roles in self._stacks.items() for role in roles]
        idle = _IDLE, *(self.model._keys_to_ignore_on_load_unexpected or ())
        if names := _without(self.unexpected + waiting, idle):
            raise _c.ArgumentError(
                f"{type(self.model).__name__} has no place for {len(names)} stored tensors, such "
                f"as {names[0]}; check that the config is theirs, or pass their model_class"
            )

    def finish(self) -> None:
        self._tie()
        missing = [name for name, parameter in self.model.named_parameters() if parameter.is_meta]
        optional = _IDLE, *(self.model._keys_to_ignore_on_load_missing or ())
        missing += _without(sorted(self._stored_buffers - self._filled), optional)
        if missing:
            raise _c.ArgumentError(
                f"the model lacks {len(missing)} tensors, such as {missing[0]}; check that the "
                "config is theirs, or if it is no causal language model, pass its model_class"
            )
        self._require_all_placed()
        if any(isinstance(module, Packed) for module in self.model.modules()):
            mark_as_packed(self.model)
        if self._expanded:
            message = f"{len(self._expanded)} tensors without a packed module are floats now"
            warnings.warn(f"{message}, such as {self._expanded[0]}", RuntimeWarning, stacklevel=3)
        self.model.eval()

    def _tie(self) -> None:
        for target, source in self.model.all_tied_weights_keys.items():
            if not self.model.get_parameter(target).is_meta:
                target, source = source, target
            if not self.model.get_parameter(target).is_meta:
                continue
            path, _, member = target.rpartition(".")
            owner = self._module(source.rpartition(".")[0])
            if isinstance(owner, Packed) and member == "weight":
                self.put_packed(target, owner)
            else:
                setattr(self._module(path), member, self.model.get_parameter(source))


def _require_shape(name: str, stored: tuple[int, ...], needed: tuple[int, ...]) -> None:
    if stored != needed:
        raise _c.ArgumentError(
            f"{name} has the shape {stored}, but the config gives it {needed}; "
            "check that both are of one model"
        )
