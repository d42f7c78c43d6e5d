"""The recurrent layers, against NumPy in float64."""

import numpy as np
import pytest
import quantjit

RNG = np.random.default_rng(25)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.fixture(params=["numpy", "torch"])
def wrap(request):
    """Makes an argument that shares an array's memory."""
    if request.param == "numpy":
        return lambda array: array
    return pytest.importorskip("torch", reason="tests/hosts/torch/run has torch").from_numpy


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-5, atol=1e-5, strict=False)


@pytest.mark.parametrize("gate_shape", [(), (16,)])
def test_the_delta_rule(wrap, gate_shape):
    q, k = np.split(floats(2, 5, 2, 32) / 4, 2, axis=-1)
    v, beta, state = floats(2, 5, 4, 12), floats(2, 5, 4) / 2, floats(2, 4, 12, 16)
    g = -(floats(2, 5, 4, *gate_shape) ** 2)
    s, expected = state.astype(np.float64), []
    for t in range(5):
        query, key = (np.repeat(array[:, t, :, None], 2, axis=1) for array in (q, k))
        s *= np.exp(g[:, t]).reshape(2, 4, 1, -1)
        s += (beta[:, t, :, None] * (v[:, t] - (s * key).sum(-1)))[..., None] * key
        expected.append((s * query).sum(-1) / 4)
    alone = quantjit.delta_rule(q[1], k[1], v[1], g[1], beta[1], state[1].copy(), scale=0.5)
    y = quantjit.delta_rule(*map(wrap, (q, k, v, g, beta, state)))
    assert type(y) is type(wrap(v))
    assert_close(y, np.stack(expected, 1))
    assert_close(state, s)
    assert np.array_equal(alone, 2 * np.asarray(y)[1])


@pytest.mark.parametrize(("channels", "rate_shape"), [(12, ()), (1, (16,))])
def test_the_scan(wrap, channels, rate_shape):
    x, dt, a = floats(2, 5, 8, channels), floats(2, 5, 8), -(floats(8, *rate_shape) ** 2)
    b, c, state = floats(2, 5, 1, 16), floats(2, 5, 1, 16) / 4, floats(2, 8, channels, 16)
    s, expected = state.astype(np.float64), []
    for t in range(5):
        time = np.logaddexp(0, dt[:, t, :, None, None])
        s = np.exp(time * a.reshape(8, 1, -1)) * s + time * x[:, t, ..., None] * b[:, t, None]
        expected.append((s * c[:, t, None]).sum(-1))
    assert_close(quantjit.scan(*map(wrap, (x, dt, a, b, c, state))), np.stack(expected, 1))
    assert_close(state, s)


@pytest.mark.parametrize("taps", [2, 4, 6])
def test_the_convolution(wrap, taps):
    x, weights, bias = floats(2, 21, 3).swapaxes(1, 2), floats(21, taps), floats(21)
    state = floats(2, 21, taps - 1)
    history = np.concatenate([state, x.swapaxes(1, 2)], -1).astype(np.float64)
    sums = np.stack([(history[..., t : t + taps] * weights).sum(-1) for t in range(3)], 1)
    assert_close(quantjit.convolve(x[0], weights, state[0].copy()), sums[0])
    y = quantjit.convolve(wrap(x), wrap(weights), wrap(state), bias=wrap(bias), silu=True)
    assert_close(y, (sums + bias) / (1 + np.exp(-sums - bias)))
    assert np.array_equal(state, history[..., 3:])


def test_repeated_reversed_and_empty_arrays():
    x, weights = np.broadcast_to(floats(8), (3, 8)), floats(8, 4)[::-1]
    state = floats(8, 3)
    expected = quantjit.convolve(x.copy(), weights.copy(), state.copy())
    assert quantjit.convolve(x[:0], weights, state).shape == (0, 8)
    assert np.array_equal(quantjit.convolve(x, weights, state), expected)


def test_bad_arguments():
    x, weights = floats(3, 8), floats(8, 4)
    for state in (floats(3, 8), floats(3, 8).T, np.zeros((8, 3)), floats(8, 3).tolist()):
        with pytest.raises(ValueError, match=r"state must be .* float32 of shape \(8, 3\)"):
            quantjit.convolve(x, weights, state)
    with pytest.raises(ValueError, match="give it 2 or 3 axes"):
        quantjit.convolve(x[0], weights, floats(8, 3))
    with pytest.raises(ValueError, match="`bias` has the shape"):
        quantjit.convolve(x, weights, floats(8, 3), bias=floats(7))
