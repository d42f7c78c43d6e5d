"""A KV cache for transformers in any format, and the attention that reads it."""

from typing import Any

import torch
import transformers
from transformers.cache_utils import CacheLayerMixin
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from .. import _c, _cache
from .._attention import attention
from .._format import Format, as_format
from .._product import Activations
from ._threads import context

_IMPLEMENTATION = "quantjit"


def _by_position(states: torch.Tensor, width: int) -> torch.Tensor:
    """From (sequences, heads, positions, any width), with zeros up to `width`."""
    states = states.transpose(1, 2)
    missing = width - states.shape[-1]
    return torch.nn.functional.pad(states, (0, missing)) if missing else states


class _States:
    """The keys or the values of one layer. Heads are widened with zeros to fit the format."""

    def __init__(self, format: Format, like: torch.Tensor, act: Activations) -> None:
        sequences, heads, _, self.width = like.shape
        self.stored_width = self.width + -self.width % format.in_multiple
        self.rows = _cache.Cache(format, heads, self.stored_width, sequences=sequences)
        self.act = act

    def append(self, states: torch.Tensor) -> "_States":
        self.rows.append(_by_position(states, self.stored_width))
        return self

    def select(self, sequences: torch.Tensor) -> None:
        self.rows = _cache.Cache.view(
            self.rows.format, self.rows.data[sequences.numpy()], self.stored_width
        )

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"packed keys and values have no {name}: this model reads its cache itself, or its "
            "attention has changed since the cache was made; use transformers' own cache"
        )


class _Layer(CacheLayerMixin):
    is_sliding = False
    is_croppable = True
    supports_early_init = False

    def __init__(self, formats: tuple[Format, Format], act: Activations) -> None:
        super().__init__()
        self._formats, self._act = formats, act
        self.states: list[_States] = []

    def lazy_initialization(self, key_states: torch.Tensor, value_states: torch.Tensor) -> None:
        self.states = [
            _States(format, like, self._act)
            for format, like in zip(self._formats, (key_states, value_states), strict=True)
        ]
        self.is_initialized = True

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: Any, **__: Any
    ) -> Any:
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        return self.states[0].append(key_states), self.states[1].append(value_states)

    def get_seq_length(self) -> int:
        return len(self.states[0].rows) if self.states else 0

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_seq_length() + query_length, 0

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


class Cache(transformers.Cache):
    """Pass it to `generate` as `cache`. It gives the model an attention that can read it."""

    def __init__(
        self,
        model: Any,
        format: Format | str,
        value_format: Format | str | None = None,
        *,
        act: Activations = "f32",
    ) -> None:
        formats = as_format(format), as_format(value_format or format)
        layers = model.config.get_text_config(decoder=True).num_hidden_layers
        super().__init__(layers=[_Layer(formats, act) for _ in range(layers)])
        model.set_attn_implementation(_IMPLEMENTATION)

    @property
    def nbytes(self) -> int:
        """Of the positions that it holds."""
        layers: list[Any] = self.layers
        return sum(states.rows.data.size for layer in layers for states in layer.states)


def _attend(
    module: Any, query: torch.Tensor, key: Any, value: Any, attention_mask: Any, **options: Any
) -> Any:
    softcap, sinks = options.get("softcap"), options.get("s_aux")
    if not isinstance(key, _States):
        if softcap is None and sinks is None:
            return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
        key, value = (
            _States(Format("f32"), states, "f32").append(states) for states in (key, value)
        )
    if options.get("dropout") or options.get("position_bias") is not None:
        raise _c.ArgumentError(
            "a packed cache has no dropout or position bias; use transformers' own cache"
        )
    result = attention(
        _by_position(query, key.stored_width),
        key.rows,
        value.rows,
        causal=attention_mask is None and getattr(module, "is_causal", True),
        mask=attention_mask,
        scale=options.get("scaling") or query.shape[-1] ** -0.5,
        softcap=softcap,
        sinks=sinks,
        act=key.act,
        context=context(),
    )
    return result[..., : value.width].to(query.dtype).contiguous(), None


transformers.AttentionInterface.register(_IMPLEMENTATION, _attend)
transformers.AttentionMaskInterface.register(_IMPLEMENTATION, sdpa_mask)
