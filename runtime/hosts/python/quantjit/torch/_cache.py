"""A KV cache for transformers in any format."""

import warnings
from typing import Any, get_args

import torch
import transformers
from transformers.cache_utils import DynamicLayer

from .. import _c
from .._format import Format, as_format
from .._product import Activations
from ._attention import wrap_attention
from ._states import States, pack_states


class Cache(transformers.DynamicCache):
    """Pass it to `generate` as `cache`. The model itself stays as it is.

    Its layers are transformers' own. They only start with keys and values that are packed.
    """

    def __new__(cls, model: Any = None, *arguments: Any, **options: Any) -> Any:
        if model is None or not model.config.is_encoder_decoder:
            return super().__new__(cls)
        halves = [object.__new__(cls) for _ in range(2)]
        for half in halves:
            cls.__init__(half, model, *arguments, **options)
        return _EncoderDecoderCache(*halves)

    def __init__(
        self,
        model: Any,
        format: Format | str,
        value_format: Format | str | None = None,
        *,
        act: Activations = "auto",
    ) -> None:
        _c.choose("act", get_args(Activations), act)
        # The others keep their past elsewhere, and would pass over this cache.
        takes_cache = getattr(model, "_supports_default_dynamic_cache", lambda: True)()
        if not takes_cache or hasattr(model.base_model, "_setup_cache"):
            raise _c.ArgumentError(
                f"{model.config.model_type} needs another cache; use transformers' own cache"
            )
        super().__init__(config=model.config)
        if self.layers and not any(isinstance(layer, DynamicLayer) for layer in self.layers):
            message = f"{model.config.model_type} has no keys and values, so nothing is packed"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        self._descriptors = [as_format(own).descriptor for own in (format, value_format or format)]
        self._act = act
        self._is_off = getattr(getattr(model, "generation_config", None), "use_cache", 1) is False
        wrap_attention()

    def update(
        self, key_states: Any, value_states: Any, layer_idx: int, *arguments: Any, **options: Any
    ) -> Any:
        if torch.is_grad_enabled() and (key_states.requires_grad or value_states.requires_grad):
            raise _c.ArgumentError(
                "a key or value needs a gradient, which a packed cache lacks; use torch.no_grad()"
            )
        while self.layer_class_to_replicate and len(self.layers) <= layer_idx:
            self.layers.append(self.layer_class_to_replicate())
        layer = self.layers[layer_idx]
        # Then generate gives all of the text again at each step, and also keeps what it gave.
        if self._is_off and 1 < key_states.shape[-2] == layer.get_seq_length() + 1:
            raise _c.ArgumentError(
                "this model generates without a cache; set model.generation_config.use_cache = True"
            )
        is_plain = key_states.ndim == value_states.ndim == 4 and value_states.shape[-1] > 0
        if isinstance(layer, DynamicLayer) and not layer.is_initialized and is_plain:
            layer.lazy_initialization(key_states, value_states)
            layer.keys = pack_states(key_states[:, :, :0], self._descriptors[0], self._act)
            layer.values = pack_states(value_states[:, :, :0], self._descriptors[1], self._act)
        return super().update(key_states, value_states, layer_idx, *arguments, **options)

    def batch_repeat_interleave(self, repeats: int) -> None:
        """transformers' own way would expand them."""
        keys = (layer.keys for layer in self.layers if isinstance(layer, DynamicLayer))
        sequences = next((len(own) for own in keys if own is not None), 0)
        self.reorder_cache(torch.arange(sequences).repeat_interleave(repeats))

    @property
    def nbytes(self) -> int:
        """Of the packed positions that it holds."""
        held = (getattr(layer, name, None) for layer in self.layers for name in ("keys", "values"))
        return sum(states.rows.numel() for states in held if isinstance(states, States))


class _EncoderDecoderCache(transformers.EncoderDecoderCache):
    @property
    def nbytes(self) -> int:
        return int(self.self_attention_cache.nbytes + self.cross_attention_cache.nbytes)
