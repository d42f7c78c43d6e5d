"""Attention and caches, against NumPy on the dequantized values."""

import numpy as np
import pytest
import quantjit

RNG = np.random.default_rng(13)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def filled(name, *shape):
    cache = quantjit.Cache(name, *shape[-2:], sequences=shape[0] if len(shape) == 4 else None)
    cache.append(floats(*shape))
    return cache


def reference(q, keys, values, bias=0.0, softcap=None, sinks=-np.inf):
    group = q.shape[-2] // keys.shape[-2]
    k, v = (cache.dequantize().astype(np.float64).repeat(group, -2) for cache in (keys, values))
    scores = np.einsum("...thd,...phd->...htp", q, k) / np.sqrt(q.shape[-1])
    weights = np.exp((softcap * np.tanh(scores / softcap) if softcap else scores) + bias)
    total = weights.sum(-1, keepdims=True) + np.exp(sinks).reshape(-1, 1, 1)
    return np.einsum("...htp,...phd->...thd", weights / total, v)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() < 1e-5


def test_a_cache_grows_token_by_token():
    keys, values = quantjit.Cache("turbo3", 2, 128), quantjit.Cache("q8_0", 2, 64)
    appended = floats(40, 2, 128)
    for token in appended:
        keys.append(token[None])
        values.append(floats(1, 2, 64))
        q = floats(1, 6, 128)
        assert_close(quantjit.attention(q, keys, values), reference(q, keys, values))
    assert (keys.dequantize() - appended).std() < 0.2
    keys.truncate(7)
    assert (len(keys), keys.shape) == (7, (7, 2, 128))


def test_every_option():
    keys, values, q = filled("q4_0", 2, 50, 2, 32), filled("f16", 2, 50, 2, 24), floats(2, 5, 4, 32)
    lengths, slopes, sinks = np.array([50, 31]), RNG.random(4) / 4, floats(4)
    distance = (lengths[:, None, None, None] - 5 + np.arange(5)[:, None]) - np.arange(50)
    mask = floats(4, 1, 50)
    bias = np.where(
        (distance >= 0) & (distance < 20), mask - slopes[:, None, None] * distance, -np.inf
    )
    y = quantjit.attention(
        q, keys, values, window=20, mask=mask, lengths=lengths, softcap=3, alibi=slopes, sinks=sinks
    )
    assert_close(y, reference(q, keys, values, bias, 3, sinks))


def test_a_boolean_mask_is_true_where_a_token_looks():
    cache, q = filled("q5_1", 9, 1, 32), floats(9, 3, 32)
    masked = quantjit.attention(q, cache, cache, mask=np.tri(9, dtype=bool))
    assert np.array_equal(masked, quantjit.attention(q, cache, cache, causal=True))


def test_views_take_any_strides_and_are_never_written():
    whole, q = filled("q8_0", 30, 2, 96), floats(3, 4, 96)
    head_major = np.ascontiguousarray(whole.data.swapaxes(0, 1)).swapaxes(0, 1)
    keys, latent = (quantjit.Cache.view("q8_0", head_major, width) for width in (96, 64))
    assert_close(quantjit.attention(q, keys, latent), reference(q, whole, whole)[..., :64])
    keys.truncate(5)
    keys.append(floats(1, 2, 96))
    assert np.array_equal(head_major, whole.data)


def test_an_empty_cache_gives_zeros():
    cache = quantjit.Cache("q8_0", 1, 32)
    assert not quantjit.attention(floats(2, 2, 32), cache, cache).any()


def test_tensors_agree_with_torch():
    torch = pytest.importorskip("torch")
    cache, q = filled("f16", 1, 6, 2, 16), torch.from_numpy(floats(1, 6, 2, 16))
    k = torch.from_numpy(cache.dequantize()).transpose(1, 2)
    theirs = torch.nn.functional.scaled_dot_product_attention(
        q.transpose(1, 2), k, k, is_causal=True
    )
    ours = quantjit.attention(q, cache, cache, mask=torch.ones(6, 6).tril().bool())
    assert_close(ours.numpy(), theirs.transpose(1, 2).numpy())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda c: quantjit.Cache("turbo3", 2, 64), "multiple of 128"),
        (lambda c: c.append(floats(2, 32)), r"takes \(positions, 2, 32\)"),
        (lambda c: c.append(floats(1, 2, 32) * np.inf), "finite"),
        (lambda c: quantjit.Cache.view("q8_0", c.data[::-1], 32), "positive strides"),
        (lambda c: quantjit.Cache.view("q8_0", c.data, 64), "68 adjacent bytes"),
        (lambda c: quantjit.attention(floats(1, 2, 64), c, c), "heads, 32"),
        (lambda c: quantjit.attention(floats(1, 3, 32), c, c), "positive multiple"),
        (lambda c: quantjit.attention(floats(1, 2, 32), c, c, mask=floats(4)), "must broadcast"),
        (lambda c: quantjit.attention(floats(1, 2, 32), c, c, mask=[1] * 5), "give booleans"),
        (lambda c: quantjit.attention(floats(1, 2, 32), c, c, window=0), "window under 1"),
    ],
)
def test_mistakes_are_named_and_lose_nothing(mistake, message):
    cache = filled("q8_0", 5, 2, 32)
    before = cache.data.copy()
    with pytest.raises(ValueError, match=message):
        mistake(cache)
    assert np.array_equal(cache.data, before)
