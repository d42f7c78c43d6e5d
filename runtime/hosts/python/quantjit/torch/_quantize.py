from collections.abc import Iterable
from typing import TypeVar, get_args

from torch import nn

from .. import _c
from .._convert import Formats, Plan
from .._format import Format
from .._product import Activations
from ._layers import named_matrices, replace_parameters
from ._planning import pack, plan_model, report
from ._quantizer import mark_as_packed

Model = TypeVar("Model", bound=nn.Module)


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
    act: Activations = "i8",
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
    mark_as_packed(model, act)
    return model
