import ctypes
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _c
from ._cache import Cache
from ._context import Context, default_context
from ._product import Activations


def _lend(call: _c.Struct, member: str, array: NDArray[Any]) -> NDArray[Any]:
    setattr(call, member, _c.address_of(array))
    setattr(call, f"{member}_length", array.size)
    return array


def _lend_mask(call: _c.Struct, mask: Any, shape: tuple[int, ...]) -> NDArray[Any]:
    """Sequences and heads share a mask without a copy."""
    kind = _arrays.type_name((mask if _arrays.is_tensor(mask) else np.asarray(mask)).dtype)
    if kind == "bool":
        mask = np.where(_arrays.as_numpy(mask, "mask"), np.float32(0), np.float32(-np.inf))
    elif "float" not in kind:
        raise _c.ArgumentError(f"mask holds {kind}; give booleans, or floats to add to the scores")
    values, call.mask_type = _arrays.as_typed(mask, "mask")
    sizes = (1,) * (4 - values.ndim) + values.shape
    if len(sizes) > 4 or any(
        size not in (1, full) for size, full in zip(sizes, shape, strict=True)
    ):
        raise _c.ArgumentError(
            f"mask has shape {values.shape}; it must broadcast to "
            f"(sequences, heads, tokens, positions) = {shape}"
        )
    dense = np.require(np.broadcast_to(values, sizes[:2] + shape[2:]), requirements=["C", "A"])
    call.mask_head_stride = shape[2] * shape[3] if sizes[1] > 1 else 0
    call.mask_sequence_stride = dense[0].size if sizes[0] > 1 else 0
    return _lend(call, "mask", dense)


def attention(
    q: Any,
    keys: Cache,
    values: Cache,
    *,
    causal: bool = False,
    window: int | None = None,
    mask: Any = None,
    lengths: Any = None,
    scale: float | None = None,
    softcap: float | None = None,
    alibi: Any = None,
    sinks: Any = None,
    act: Activations = "f32",
    out: Any = None,
    context: Context | None = None,
) -> Any:
    """softmax(scale * q @ keys.T + mask) @ values, in float32.

    q has the shape ([sequences,] tokens, heads, width), and its tokens are the last positions.
    A boolean mask is true where a token may look.
    """
    if not isinstance(keys, Cache) or not isinstance(values, Cache):
        raise TypeError("keys and values are quantjit.Cache objects; append arrays to such")
    queries = np.require(_arrays.as_floats(q, "q"), requirements=["C", "A"])
    if queries.ndim not in (3, 4) or queries.shape[-1] != keys.shape[-1] or 0 in queries.shape[:-3]:
        raise _c.ArgumentError(
            f"q has shape {queries.shape}, but these keys need "
            f"([sequences,] tokens, heads, {keys.shape[-1]})"
        )
    if scale == 0 or (window is not None and window < 1):
        raise _c.ArgumentError("scale cannot be 0, nor window under 1; None gives the default")
    sequences, tokens, heads = (1, *queries.shape)[-4:-1]
    borrowed: list[object] = [keys.data, values.data]  # alive until the call ends
    described = keys._describe(len(keys)), values._describe(len(values))
    call = _c.Attention(
        keys=ctypes.addressof(described[0]),
        values=ctypes.addressof(described[1]),
        activations=_c.choose("act", get_args(Activations), act),
        sequences=sequences,
        tokens=tokens,
        heads=heads,
        scale=scale or 0,
        softcap=softcap or 0,
        causal=bool(causal),
        window=min(window or 0, 2**63),
    )
    _lend(call, "q", queries)
    if mask is not None:
        borrowed.append(_lend_mask(call, mask, (sequences, heads, tokens, len(keys))))
    if lengths is not None:
        borrowed.append(_lend(call, "lengths", _arrays.as_indices(lengths, "lengths")))
    for name, by_head in (("alibi", alibi), ("sinks", sinks)):
        if by_head is not None:
            borrowed.append(_lend(call, name, _arrays.as_dense(by_head, name, (heads,))))
    shape = (*queries.shape[:-1], values.shape[-1])
    result = _arrays.new_result(q, shape, "float32") if out is None else out
    _lend(call, "y", _arrays.as_result(result, shape, "float32"))
    (context or default_context())._run("qj_attend", call)
    return result
