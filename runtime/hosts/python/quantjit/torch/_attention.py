"""Attention over packed keys and values, for the calls of a model that bring them."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import transformers

from .. import _c, _cache
from .._attention import attention
from .._format import Format
from .._product import Activations
from ._threads import context

_APPLIED = {"scaling", "softcap", "s_aux", "is_causal"}
# The mask already says what the first of these do. The others only pass through on their way.
_IDLE = {
    *("sliding_window", "position_ids", "cache_position", "seq_idx"),
    *("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"),
    *("use_cache", "return_dict", "output_hidden_states", "output_router_logits"),
    *("logits_to_keep", "labels", "shift_labels", "num_items_in_batch", "token_type_ids"),
}
_ADVICE = "use transformers' own cache"


def _by_position(states: torch.Tensor, width: int) -> torch.Tensor:
    """From (sequences, heads, positions, any width), with zeros up to `width`."""
    states = states.transpose(1, 2)
    missing = width - states.shape[-1]
    return torch.nn.functional.pad(states, (0, missing)) if missing else states


class States:
    """The keys or the values of one layer. Heads are widened with zeros to fit the format."""

    def __init__(self, format: Format, like: torch.Tensor, act: Activations) -> None:
        sequences, self.heads, _, self.width = like.shape
        self.stored_width = self.width + -self.width % format.in_multiple
        self.rows = _cache.Cache(format, self.heads, self.stored_width, sequences=sequences)
        self.act = act
        self.first_seen = 0
        self.is_attention_checked = False

    def append(self, states: torch.Tensor, first_seen: int = 0) -> "States":
        self.rows.append(_by_position(states, self.stored_width))
        self.first_seen = first_seen
        return self

    def _view(self, data: Any) -> _cache.Cache:
        return _cache.Cache.view(self.rows.format, data, self.stored_width)

    def seen(self) -> _cache.Cache:
        """The positions that the latest tokens may look at."""
        return self._view(self.rows.data[:, self.first_seen :]) if self.first_seen else self.rows

    def select(self, sequences: torch.Tensor) -> None:
        self.rows = self._view(self.rows.data[sequences.numpy()])

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_misuse(name))

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError(_misuse("elements"))

    @classmethod
    def __torch_function__(cls, function: Any, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(_misuse(function.__name__))


def _misuse(name: str) -> str:
    return f"packed keys and values have no {name}: this model reads its cache itself; {_ADVICE}"


def _compute(query: torch.Tensor, key: States, value: States, mask: Any, options: Any) -> Any:
    if mask is not None and mask.is_floating_point():
        # Kernels skip only what is infinitely far down.
        mask = mask.masked_fill(mask == torch.finfo(mask.dtype).min, -torch.inf)
    keys, tokens = key.seen(), query.shape[2]
    is_causal = mask is None and options["is_causal"] and tokens > 1
    if is_causal and len(keys) > tokens:
        # torch counts the tokens from the first position, and quantjit from the last.
        mask, is_causal = torch.ones(tokens, len(keys), dtype=torch.bool).tril(), False
    result = attention(
        _by_position(query, key.stored_width),
        keys,
        value.seen(),
        causal=is_causal,
        mask=mask,
        scale=options.get("scaling") or query.shape[-1] ** -0.5,
        softcap=options.get("softcap"),
        sinks=options.get("s_aux"),
        act=key.act,
        context=context(),
    )
    return result[..., : value.width].to(query.dtype).contiguous()


def _require_same_result(
    own: Callable[..., Any], module: Any, heads: int, key: States, value: States, options: Any
) -> None:
    """A model's own attention may do more than its options say, so both run a small example."""
    tokens, generator = 3, torch.Generator().manual_seed(0)
    query, keys, values = (
        torch.randn((1, count, tokens, width), generator=generator, dtype=torch.float32)
        for count, width in ((heads, key.width), (key.heads, key.width), (value.heads, value.width))
    )
    mask = torch.full((1, 1, tokens, tokens), -torch.inf, dtype=torch.float32).triu(1)
    if options.get("sliding_window"):
        options = options | {"sliding_window": tokens - 1}
    with torch.autocast("cpu", enabled=False):
        theirs = own(module, query, keys, values, mask, **options)[0]
    key, value = (States(Format("f32"), part, "f32").append(part) for part in (keys, values))
    ours = _compute(query, key, value, mask, options)
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs.float(), 1e-3, 1e-3):
        raise _c.ArgumentError(
            f"{type(module).__name__} computes another attention than a packed cache; {_ADVICE}"
        )


def _is_unset(setting: Any) -> bool:
    return setting is None or (isinstance(setting, int | float) and not setting)


def _attend(
    implementation: str | None,
    own: Callable[..., Any],
    module: Any,
    query: torch.Tensor,
    key: States,
    value: States,
    attention_mask: Any,
    **options: Any,
) -> Any:
    if implementation not in (None, "eager", "sdpa"):
        raise _c.ArgumentError(
            f"a packed cache cannot stand in for the attention {implementation!r}; "
            "call model.set_attn_implementation with 'sdpa' or 'eager'"
        )
    for name in options.keys() - _APPLIED - _IDLE:
        if not _is_unset(options[name]):
            raise _c.ArgumentError(f"a packed cache's attention has no {name}; {_ADVICE}")
    # Eager attention is causal only through its mask.
    is_causal = options.get("is_causal")
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    options["is_causal"] = is_causal and implementation == "sdpa"
    result = _compute(query, key, value, attention_mask, options)
    if not key.is_attention_checked:
        _require_same_result(own, module, query.shape[1], key, value, options)
        key.is_attention_checked = True
    return result, None


@functools.cache
def serve_packed_states() -> None:
    """A registered attention would have to be set on the model, for all of its calls. So the
    choice is made by the keys of each call, and any others go to the model's own attention."""
    choose = transformers.AttentionInterface.get_interface

    def get_interface(self: Any, attn_implementation: str | None, default: Any) -> Any:
        own = choose(self, attn_implementation, default)

        def attend(*arguments: Any, **options: Any) -> Any:
            key = arguments[2] if len(arguments) > 2 else options.get("key")
            if isinstance(key, States):
                return _attend(attn_implementation, own, *arguments, **options)
            return own(*arguments, **options)

        return attend

    transformers.AttentionInterface.get_interface = get_interface
