"""The recurrent layers, each as a graph of one step."""

import math
from typing import Any

from numpy.typing import NDArray

from . import _arrays, _c
from ._context import Context, default_context


def _floats(value: Any, name: str, *axes: int) -> NDArray[Any]:
    """With one of these numbers of axes. It is a view, if a qj_tensor can describe that."""
    array = _arrays.as_floats(value, name)
    if array.ndim not in axes:
        raise _c.ArgumentError(
            f"{name} has shape {array.shape}; give it {' or '.join(map(str, axes))} axes"
        )
    return array if array.flags.aligned and min(array.strides) > 0 else array.copy()


def _by_head(value: Any, name: str, axes: int, *, may_be_wide: bool = False) -> NDArray[Any]:
    """One value for each head, or a row of them. The result has the last axis in any case."""
    array = _floats(value, name, *((axes - 1, axes) if may_be_wide else (axes - 1,)))
    return array if array.ndim == axes else array[..., None]


def _tensor(array: NDArray[Any]) -> _c.Tensor:
    return _c.Tensor(_c.address_of(array), array.ndim, array.shape[::-1], 0, array.strides[::-1])


def _states(state: Any, sequences: tuple[int, ...], shape: tuple[int, ...]) -> _c.States:
    array = _arrays.as_result(state, sequences + shape, "float32", "state")
    rows = _tensor(array.reshape(*sequences, math.prod(shape)))
    return _c.States(before=rows, after=rows)


def _run(
    name: str,
    call: _c.Struct,
    like: tuple[object, NDArray[Any]],
    context: Context | None,
    **arrays: NDArray[Any],
) -> Any:
    """y gets the kind of the first of `like`, and the shape of the second."""
    result = _arrays.new_result(like[0], like[1].shape, "float32")
    for member, array in (arrays | {"y": _arrays.as_numpy(result, "y")}).items():
        setattr(call, member, _tensor(array))
    context = context or default_context()
    graph = _c.create("graph", "qj_graph_create", context._handle, keep=context)
    _c.call(f"qj_graph_add_{name}", graph, call)
    _c.call("qj_graph_finish", graph, None)
    _c.call("qj_graph_run", graph)
    context._report_fallback(stacklevel=4)
    return result


def delta_rule(
    q: Any,
    k: Any,
    v: Any,
    g: Any,
    beta: Any,
    state: Any,
    *,
    scale: float | None = None,
    context: Context | None = None,
) -> Any:
    """The gated delta rule. For each token, and each row s of a head's state:

        s *= exp(g);  s += beta * (v - s @ k) * k;  y = scale * s @ q

    v and the result are ([sequences,] tokens, heads, channels). q and k end in (a divisor of heads,
    width), beta in (heads,), and g in (heads,) or (heads, width). The state is
    ([sequences,] heads, channels, width), and is updated in place.
    """
    if scale == 0:
        raise _c.ArgumentError("scale cannot be 0; None gives the default")
    values = _floats(v, "v", 3, 4)
    keys = _floats(k, "k", values.ndim)
    states = _states(state, values.shape[:-3], (*values.shape[-2:], keys.shape[-1]))
    return _run(
        "delta_rule",
        _c.DeltaRule(states=states, scale=scale or 0),
        (v, values),
        context,
        v=values,
        k=keys,
        q=_floats(q, "q", values.ndim),
        g=_by_head(g, "g", values.ndim, may_be_wide=True),
        beta=_by_head(beta, "beta", values.ndim),
    )


def scan(
    x: Any, dt: Any, a: Any, b: Any, c: Any, state: Any, *, context: Context | None = None
) -> Any:
    """Mamba's selective scan. For each token, and each row s of a head's state:

        t = softplus(dt);  s = exp(t * a) * s + t * x * b;  y = s @ c

    x and the result are ([sequences,] tokens, heads, channels). b and c end in (a divisor of heads,
    width), and dt in (heads,). a is (heads,) or (heads, width). The state is
    ([sequences,] heads, channels, width), and is updated in place.
    """
    values = _floats(x, "x", 3, 4)
    keys = _floats(b, "b", values.ndim)
    states = _states(state, values.shape[:-3], (*values.shape[-2:], keys.shape[-1]))
    return _run(
        "scan",
        _c.Scan(states=states),
        (x, values),
        context,
        x=values,
        b=keys,
        c=_floats(c, "c", values.ndim),
        dt=_by_head(dt, "dt", values.ndim),
        a=_by_head(a, "a", 2, may_be_wide=True),
    )


def convolve(
    x: Any,
    weights: Any,
    state: Any,
    *,
    bias: Any = None,
    silu: bool = False,
    context: Context | None = None,
) -> Any:
    """The short causal convolution of x, of shape ([sequences,] tokens, channels).

    The weights are (channels, taps). The state is ([sequences,] channels, taps - 1), and is updated
    in place. Both have the oldest token first.
    """
    values, taps = _floats(x, "x", 2, 3), _floats(weights, "weights", 2)
    states = _states(state, values.shape[:-2], (values.shape[-1], taps.shape[-1] - 1))
    call = _c.Convolution(states=states, has_silu=bool(silu))
    added = {} if bias is None else {"bias": _floats(bias, "bias", 1)}
    return _run("convolution", call, (x, values), context, x=values, weights=taps, **added)
