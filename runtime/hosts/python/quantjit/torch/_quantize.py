import copy
import gc
from collections.abc import Iterable
from typing import Any, TypeVar, get_args

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from .. import _c
from .._convert import Formats, Plan
from .._format import Format
from .._product import Activations
from ._layers import named_matrices, replace_parameters
from ._planning import pack, plan_model, report
from ._quantizer import mark_as_packed

Model = TypeVar("Model", bound=nn.Module)


def _models_around(part: nn.Module) -> list[nn.Module]:
    """They must save it as packed too. A module does not know its parents, but Python does."""
    models = [own for own in gc.get_objects() if issubclass(type(own), PreTrainedModel)]
    return [
        model
        for model in models
        if model is not part and hasattr(model, "_modules") and part in model.modules()
    ]


def _unshare_configs(models: list[nn.Module]) -> None:
    """Other models may have been built from the same objects, and must not see them change."""
    copies: dict[int, Any] = {}
    for module in {module for model in models for module in model.modules()}:
        for name, value in vars(module).items():
            if isinstance(value, PreTrainedConfig):
                vars(module)[name] = copy.deepcopy(value, copies)


def plan(
    model: nn.Module,
    format: Format | str,
    *,
    pure: bool = False,
    formats: Formats | None = None,
    skip: Iterable[str] = (),
) -> Plan:
    """What `quantize_` would give each matrix, and why. The model does not change."""
    return plan_model(model, format, pure, formats, skip, {})[0]


def quantize_(
    model: Model,
    format: Format | str,
    *,
    act: Activations = "auto",
    pure: bool = False,
    formats: Formats | None = None,
    skip: Iterable[str] = (),
) -> Model:
    """Packs the weights of a model's linear layers, embeddings and experts, and returns it.

    Sensitive matrices get more bits unless `pure` is set; the logger "quantjit" says which.
    `formats` maps regular expressions for the names of layers to a format or "keep". Those that
    match one in `skip` stay as they are. On a failure, the model is unchanged.
    """
    _c.choose("act", get_args(Activations), act)
    chosen, targets = plan_model(model, format, pure, formats, skip, {})
    packed: dict[int, nn.Parameter] = {}
    for name, matrix in named_matrices(model):
        if name in targets and id(matrix.values) not in packed:
            packed[id(matrix.values)] = pack(matrix.values, matrix, targets[name], act)
    report(chosen)
    replace_parameters(model, packed)
    holders: list[nn.Module] = [model, *_models_around(model)]
    _unshare_configs(holders)
    for holder in holders:
        mark_as_packed(holder, act)
    return model
