"""What transformers calls as it loads and saves a model whose quant_method is "quantjit"."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any, get_args

import torch
from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.core_model_loading import ConversionOps
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from .. import _c
from .._convert import Formats
from .._format import Format
from .._product import Activations
from . import _experts
from ._accounting import require_all_experts, require_all_placed, require_shape
from ._attention import serve_attention_layers
from ._gating import serve_gated_layers
from ._layers import named_matrices, replace_parameters, store_as_arrays
from ._layout import VERSION
from ._planning import Targets, pack, plan_model, report
from ._recurrent import serve_recurrent_layers
from ._saved import OWN_NAMES, Arrays, Gather
from ._shortcuts import unmark
from ._tensor import PackedTensor, frozen

METHOD = "quantjit"


@register_quantization_config(METHOD)
class QuantjitConfig(QuantizationConfigMixin):
    """As the `quantization_config` of transformers' `from_pretrained`, it packs each matrix as
    that is read. The arguments are those of `quantize_`."""

    def __init__(
        self,
        format: Format | str | None = None,
        *,
        act: Activations = "auto",
        pure: bool = False,
        formats: Formats | None = None,
        skip: Iterable[str] = (),
    ) -> None:
        _c.choose("act", get_args(Activations), act)
        self.quant_method, self.act = METHOD, act
        self.format, self.pure, self.formats = format, pure, formats
        self.skip = [skip] if isinstance(skip, str) else list(skip)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any]) -> "QuantjitConfig":
        if (version := config_dict.get("version")) != VERSION:
            raise _c.ArgumentError(f"this model was saved in version {version}; upgrade quantjit")
        if unknown := config_dict.keys() - cls().to_dict().keys():
            raise _c.ArgumentError(f"this model's config has {min(unknown)}; upgrade quantjit")
        return cls(act=config_dict.get("act", "i8"))  # the default of those saved without one

    def to_dict(self) -> dict[str, Any]:
        """Each stored matrix has its own format."""
        return {"quant_method": METHOD, "version": VERSION, "act": self.act}


class _Place(ConversionOps):
    """The last step of a matrix into the model."""

    def __init__(self, quantizer: "Quantizer") -> None:
        self._quantizer = quantizer

    def convert(self, input_dict: dict[str, Any], **_: Any) -> dict[str, Any]:
        try:
            return {
                name: self._quantizer.placed(name, values[0] if type(values) is list else values)
                for name, values in input_dict.items()
            }
        except _c.Error as error:  # transformers would only log it
            self._quantizer.failures.append(error)
            return {}


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    is_trainable = is_compileable = True

    def __init__(self, quantization_config: QuantjitConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self.failures: list[Exception] = []
        self._matrices: dict[str, Any] = {}
        self._targets: Targets = {}

    def update_device_map(self, device_map: Any) -> None:
        """transformers would count floats, and move to disk what fits."""
        places = device_map.values() if isinstance(device_map, dict) else [device_map]
        if others := set(map(str, places)) - {"None", "auto", "cpu"}:
            raise _c.ArgumentError(f"device_map has {min(others)}; packed weights need the cpu")

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        files = [Path(name) for name in checkpoint_files or () if name.endswith(".safetensors")]
        self._arrays = Arrays(files) if files else None
        require_all_experts(self._arrays or ())
        self._matrices = dict(named_matrices(model))
        for module in model.modules():
            # Some models would clear the stored row of their padding token.
            if type(module) is nn.Embedding and module.padding_idx is not None:
                vars(module)["_is_hf_initialized"] = True
        recipe = self.quantization_config
        if recipe.format is not None:
            arguments = recipe.format, recipe.pure, recipe.formats, recipe.skip
            plan, self._targets = plan_model(model, *arguments, model.all_tied_weights_keys)
            report(plan)
        # transformers would advise to ignore what require_all_placed applies or refuses.
        self._idle = model._keys_to_ignore_on_load_unexpected
        if files or checkpoint_files is None:
            model._keys_to_ignore_on_load_unexpected = {".*"}

    def update_weight_conversions(self, weight_conversions: list[Any], model: Any) -> list[Any]:
        if not (self.pre_quantized and self._arrays):
            return weight_conversions
        gather = Gather(self._matrices, self.quantization_config.act)
        return [gather] if self._arrays.has_own_names else [*weight_conversions, gather]

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        return not self.pre_quantized and param_name in self._matrices

    def get_quantize_ops(self) -> _Place:
        return _Place(self)

    def placed(self, name: str, values: torch.Tensor) -> torch.Tensor:
        if (matrix := self._matrices.get(name)) is None:
            return values
        act = self.quantization_config.act
        if isinstance(values, PackedTensor):
            # Every file packs along the inputs, however the model holds them.
            values = frozen(values.changed(act=act, is_transposed=matrix.is_transposed))
        require_shape(name, values.shape, matrix.values.shape)
        return pack(values, matrix, self._targets[name], act) if name in self._targets else values

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        model._keys_to_ignore_on_load_unexpected = self._idle
        if self.failures:
            raise self.failures[0]
        if self._arrays:
            require_all_placed(model, self._arrays)
        self._matrices, self._targets = {}, {}
        # With the flag, transformers refuses casts, which packed weights follow.
        model.is_quantized = False
        del model.hf_quantizer, model.quantization_method, model.config.quantization_config
        mark_as_packed(model, self.quantization_config.act)
        return model

    def _dequantize(self, model: Any, dtype: torch.dtype | str | None = None) -> Any:
        packed = [values for values in model.parameters() if isinstance(values, PackedTensor)]
        replace_parameters(model, {id(own): nn.Parameter(own.dequantize()) for own in packed})
        unmark(model)
        return model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)

    def is_serializable(self) -> bool:
        return True

    def get_state_dict_and_metadata(self, model: Any) -> tuple[None, dict[str, str]]:
        """Converting to the names and shapes of the original checkpoint would cut up bytes."""
        model._weight_conversions = []
        act = self.quantization_config.act
        if any(isinstance(own, PackedTensor) and own.act != act for own in model.parameters()):
            message = f"the layers differ in act, but a saved model has one: all will load as {act}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None, dict([OWN_NAMES])


def mark_as_packed(model: nn.Module, act: Activations) -> None:
    """Lets a model, or some of its layers, run and save the packed weights that it has."""
    if not any(isinstance(values, PackedTensor) for values in model.parameters()):
        return
    for _, (layer, _) in named_matrices(model):
        store_as_arrays(layer)
        if hasattr(layer, "_apply_gate") and hasattr(layer, "config"):
            layer.config._experts_implementation_internal = _experts.IMPLEMENTATION
    serve_attention_layers(model)
    serve_gated_layers(model)
    serve_recurrent_layers(model)
    recipe = QuantjitConfig(act=act)
    configs = (vars(module).get("config") for module in model.modules())
    if config := next((own for own in configs if isinstance(own, PreTrainedConfig)), None):
        config.quantization_config = recipe
    if whole := next((m for m in model.modules() if isinstance(m, PreTrainedModel)), None):
        whole.hf_quantizer = Quantizer(recipe)
