"""Biases, gates, experts and 16-bit floats, against NumPy on the dequantized weights."""

import math

import numpy as np
import pytest
import quantjit

RNG = np.random.default_rng(12)
GATINGS = {
    "silu": lambda g: g / (1 + np.exp(-g)),
    "gelu": lambda g: g * (1 + np.vectorize(math.erf)(g / math.sqrt(2))) / 2,
    "gelu-tanh": lambda g: g * (1 + np.tanh(math.sqrt(2 / math.pi) * (g + 0.044715 * g**3))) / 2,
}


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def weights(name, *shape):
    w = quantjit.prepack(quantjit.quantize(floats(*shape) / 8, name))
    return w, quantjit.dequantize(w).astype(np.float64)


def assert_close(actual, expected, tolerance=1e-5):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def test_a_bias_and_adding_into_out():
    (w, values), x, bias, y = (
        weights("q5_1", 37, 96),
        floats(2, 3, 96),
        floats(37),
        floats(2, 3, 37),
    )
    expected = y + x @ values.T + bias
    assert quantjit.matmul_wt(x, w, bias=bias, out=y, accumulate=True) is y
    assert_close(y, expected)


@pytest.mark.parametrize("gating", GATINGS)
def test_a_gate(gating):
    (up, ups), (gate, gates) = weights("q4_0", 37, 96), weights("q8_0", 37, 96)
    x, bias = floats(5, 96), floats(37)
    y = quantjit.matmul_wt(x, up, gate=gate, gating=gating, gate_bias=bias)
    assert_close(y, GATINGS[gating](x @ gates.T + bias) * (x @ ups.T))


def test_experts():
    (w, values), x, bias = weights("q4_1", 5, 21, 64), floats(2, 7, 64), floats(5, 21)
    experts = RNG.integers(-1, 5, (2, 7, 3))
    expected = (values[experts] @ x[:, :, None, :, None])[..., 0] + bias[experts]
    y = quantjit.matmul_wt(x, w, experts=experts, bias=bias)
    assert_close(y, expected * (experts[..., None] >= 0))


def test_halves_go_in_and_come_out():
    (w, _), x = weights("q8_0", 37, 96), floats(5, 200).astype(np.float16)[:, 8:104]
    exact = x.astype(np.float32) @ w.T
    assert np.array_equal(x @ w.T, exact)
    assert np.array_equal(quantjit.matmul_wt(x, w, dtype=np.float16), exact.astype(np.float16))


def test_bfloat16_tensors_go_in_and_come_out():
    torch = pytest.importorskip("torch")
    (w, _), x = weights("q8_0", 37, 96), torch.from_numpy(floats(5, 96)).bfloat16()
    assert torch.equal(quantjit.matmul_wt(x, w, dtype=x.dtype), (x.float() @ w.T).bfloat16())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"experts": [[0], [3]]}, "chooses expert 3"),
        ({"experts": [[0], [2**32]]}, "beyond 32 bits"),
        ({"experts": [0, 1]}, "for each of x's"),
        ({"experts": [[0.0], [1.0]]}, "give integers"),
        ({"experts": [[0], [1]], "bias": np.ones(21)}, r"needs \(3, 21\)"),
        ({"experts": [[0], [1]], "accumulate": True}, "pass out="),
        ({"experts": [[0], [1]], "dtype": np.float64}, "'float16'"),
        ({"experts": [[0], [1]], "gate_bias": np.ones((3, 21))}, "set `gate`"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        quantjit.matmul_wt(floats(2, 64), weights("q8_0", 3, 21, 64)[0], **options)


def test_a_context_explains_its_threads():
    assert quantjit.Context().threads_reason


def test_a_weighted_sum_over_experts():
    (w, values), x, factors = weights("q4_0", 4, 37, 96), floats(5, 3, 96), floats(5, 3)
    experts = RNG.integers(0, 4, (5, 3))
    shared = quantjit.matmul_wt(x[:, 0], w, experts=experts, factors=factors)
    assert_close(shared, np.einsum("ti,tcoi,tc->to", x[:, 0], values[experts], factors))
    own = quantjit.matmul_wt(x, w, experts=experts[..., None], factors=factors)
    assert_close(own, np.einsum("tci,tcoi,tc->to", x, values[experts], factors))
    with pytest.raises(ValueError, match="but experts has"):
        quantjit.matmul_wt(x[:, 0], w, experts=experts, factors=factors[:, 0])
    with pytest.raises(ValueError, match="give experts= too"):
        quantjit.matmul_wt(x, w[0], factors=factors)
