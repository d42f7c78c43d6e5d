"""Attention on the kernels: over packed keys and values, and for a packed model's prompts."""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from .._attention import attention
from .._cache import Cache
from .._format import Format
from ._ops import is_watched
from ._shortcuts import is_marked, mark
from ._states import States, padded
from ._threads import context

_APPLIED = {"scaling", "softcap", "s_aux", "is_causal"}
# The mask already says what the first of these do. The others only pass through on their way.
_IDLE = {
    *("sliding_window", "position_ids", "cache_position", "seq_idx"),
    *("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"),
    *("use_cache", "return_dict", "output_hidden_states", "output_router_logits"),
    *("logits_to_keep", "labels", "shift_labels", "num_items_in_batch", "token_type_ids"),
}
# With fewer, torch's cheaper call wins.
_LEAST_FLOAT_TOKENS = 32
_FLOATS = Format("f32")
# By module and attention function: whether it computes what its options say.
_is_plain: WeakKeyDictionary[Any, dict[Any, bool]] = WeakKeyDictionary()


def _as_cache(states: torch.Tensor) -> Cache:
    if isinstance(states, States):
        return states.cache
    return Cache.view(_FLOATS, states.transpose(1, 2).view(torch.uint8), states.shape[-1])


def _compute(query: torch.Tensor, key: Any, value: Any, mask: Any, options: Any) -> Any:
    if mask is not None and mask.is_floating_point():
        # Kernels skip only what is infinitely far down.
        mask = mask.masked_fill(mask == torch.finfo(mask.dtype).min, -torch.inf)
    keys, tokens = _as_cache(key), query.shape[2]
    is_causal = mask is None and options["is_causal"] and tokens > 1
    if is_causal and len(keys) > tokens:
        # torch counts the tokens from the first position, and quantjit from the last.
        mask, is_causal = torch.ones(tokens, len(keys), dtype=torch.bool).tril(), False
    result = attention(
        padded(query, keys.format),
        keys,
        _as_cache(value),
        causal=is_causal,
        mask=mask,
        scale=options.get("scaling") or query.shape[-1] ** -0.5,
        softcap=options.get("softcap"),
        sinks=options.get("s_aux"),
        act=key.act if isinstance(key, States) else "f32",
        context=context(),
    )
    return result[..., : value.shape[-1]].to(query.dtype).contiguous()


def _gives_same_result(
    own: Callable[..., Any], module: Any, inputs: tuple[torch.Tensor, ...], options: Any
) -> bool:
    """A model's own attention may do more than its options say, so both run a small example."""
    tokens, generator = 3, torch.Generator().manual_seed(0)
    query, keys, values = (
        torch.randn((1, heads, tokens, width), generator=generator, dtype=torch.float32)
        for _, heads, _, width in (like.shape for like in inputs)
    )
    mask = torch.full((1, 1, tokens, tokens), -torch.inf, dtype=torch.float32).triu(1)
    if options.get("sliding_window"):
        options = options | {"sliding_window": tokens - 1}
    with torch.autocast("cpu", enabled=False):
        theirs = own(module, query, keys, values, mask, **options)[0]
    ours = _compute(query, keys, values, mask, options)
    return bool(ours.shape == theirs.shape and torch.allclose(ours, theirs.float(), 1e-3, 1e-3))


def _is_unset(setting: Any) -> bool:
    return setting is None or (isinstance(setting, int | float) and not setting)


def _is_float_prompt(query: Any, key: Any, value: Any, mask: Any) -> bool:
    if query.ndim != 4 or query.shape[2] < _LEAST_FLOAT_TOKENS or torch.is_autocast_enabled("cpu"):
        return False
    return (
        all(
            not is_watched(part)
            and (part.dtype, part.ndim, len(part)) == (torch.float32, 4, len(query))
            and part.is_cpu
            and part.numel() > 0
            and min(part.stride()) == part.stride(-1) == 1
            for part in (query, key, value)
        )
        and key.shape[1:3] == value.shape[1:3]
        and (mask is None or (type(mask) is torch.Tensor and mask.dtype == torch.bool))
    )


def _attend(
    implementation: str | None,
    own: Callable[..., Any],
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: Any,
    attention_mask: Any,
    **options: Any,
) -> Any:
    """None if the model's own attention must do it, on the expanded keys and values."""
    if isinstance(key, States):
        fits = isinstance(value, States)
    else:
        fits = _is_float_prompt(query, key, value, attention_mask)
    if not fits:
        return None
    unknown = options.keys() - _APPLIED - _IDLE
    if implementation not in (None, "eager", "sdpa") or not all(
        _is_unset(options[name]) for name in unknown
    ):
        return None
    # Eager attention is causal only through its mask.
    is_causal = options.get("is_causal")
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    options["is_causal"] = is_causal and implementation == "sdpa"
    checked = _is_plain.setdefault(module, {})
    if own not in checked:
        checked[own] = _gives_same_result(own, module, (query, key, value), options)
    return (_compute(query, key, value, attention_mask, options), None) if checked[own] else None


@functools.cache
def wrap_attention() -> None:
    """A registered attention would have to be set on the model, for all of its calls. So the
    choice is made by the keys and the module of each call, and any others go to the model's own.
    """
    choose = transformers.AttentionInterface.get_interface

    def get_interface(self: Any, attn_implementation: str | None, default: Any) -> Any:
        own = choose(self, attn_implementation, default)

        def attend(*arguments: Any, **options: Any) -> Any:
            key = arguments[2] if len(arguments) > 2 else options.get("key")
            is_packed = not torch.compiler.is_compiling() and isinstance(key, States)
            is_ours = is_packed or (
                own is sdpa_attention_forward and len(arguments) == 5 and is_marked(arguments[0])
            )
            result = is_ours and _attend(attn_implementation, own, *arguments, **options)
            return result or own(*arguments, **options)

        return attend

    transformers.AttentionInterface.get_interface = get_interface


def serve_attention_layers(model: torch.nn.Module) -> None:
    for module in model.modules():
        if "is_causal" in vars(module):
            mark(module, wrap_attention)
