"""A KV cache for transformers in any format."""

from typing import Any

import torch
import transformers
from transformers.cache_utils import (
    CacheLayerMixin,
    DummyLayer,
    DynamicLayer,
    DynamicSlidingWindowLayer,
)

from .. import _c
from .._format import Format, as_format
from .._product import Activations
from ._attention import States, serve_packed_states


class _Layer(CacheLayerMixin):
    """With a window, it shows attention the positions that transformers' own layer would keep."""

    is_croppable = True
    supports_early_init = False

    def __init__(
        self, formats: tuple[Format, Format], act: Activations, window: int | None
    ) -> None:
        super().__init__()
        self._formats, self._act = formats, act
        self.sliding_window, self.is_sliding = window, window is not None
        self.states: list[States] = []

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        self.states = [
            States(format, like, self._act)
            for format, like in zip(self._formats, (key_states, value_states), strict=True)
        ]
        self.is_initialized = True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> Any:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        first = self._first_seen()
        return self.states[0].append(key_states, first), self.states[1].append(value_states, first)

    def _first_seen(self) -> int:
        window = self.sliding_window
        return max(self.get_seq_length() - window + 1, 0) if window else 0

    def get_seq_length(self) -> int:
        return len(self.states[0].rows) if self.states else 0

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        first = self._first_seen()
        return self.get_seq_length() - first + query_length, first

    def get_max_length(self) -> int:
        return -1

    def reset(self) -> None:
        self.states, self.is_initialized = [], False

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove > 0:
            raise _c.ArgumentError(
                f"crop got {tokens_to_remove}; give the tokens to remove as a negative number"
            )
        for states in self.states:
            states.rows.truncate(max(len(states.rows) + tokens_to_remove, 0))

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        for states in self.states:
            states.select(beam_idx)

    batch_select_indices = reorder_cache

    def batch_repeat_interleave(self, repeats: int) -> None:
        for states in self.states:
            states.select(torch.arange(states.rows.shape[0]).repeat_interleave(repeats))


def _own_layers(model: Any) -> list[Any]:
    """Those of the cache that transformers would make, if all can be packed."""
    config = model.config
    layers: list[Any] = transformers.DynamicCache(config=config).layers
    kinds = {type(layer) for layer in layers}
    others = kinds - {DynamicLayer, DynamicSlidingWindowLayer, DummyLayer}
    # The others keep their past elsewhere, and would pass over this cache.
    takes_cache = getattr(model, "_supports_default_dynamic_cache", lambda: True)()
    if config.is_encoder_decoder or others or not layers or not takes_cache:
        needed = " and ".join(sorted(kind.__name__ for kind in others)) or "another kind of cache"
        raise _c.ArgumentError(
            f"a packed cache holds only the keys and values of a decoder, and {config.model_type} "
            f"needs {needed}; use transformers' own cache"
        )
    return layers


class Cache(transformers.Cache):
    """Pass it to `generate` as `cache`. The model itself stays as it is."""

    def __init__(
        self,
        model: Any,
        format: Format | str,
        value_format: Format | str | None = None,
        *,
        act: Activations = "f32",
    ) -> None:
        formats = as_format(format), as_format(value_format or format)
        layers = [
            layer
            if type(layer) is DummyLayer
            else _Layer(formats, act, getattr(layer, "sliding_window", None))
            for layer in _own_layers(model)
        ]
        super().__init__(layers=layers)
        serve_packed_states()

    @property
    def nbytes(self) -> int:
        """Of the positions that it holds."""
        layers = [layer for layer in self.layers if isinstance(layer, _Layer)]
        return sum(states.rows.data.size for layer in layers for states in layer.states)
