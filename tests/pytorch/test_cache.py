import copy

import pytest
import quantjit.torch as qt
import torch
from conftest import IDS, distance, logits

# The first prompt is padded on the left.
MASK = (torch.arange(11) >= torch.tensor([[3], [0]])).long()


def generate(model, **options):
    return model.generate(IDS, attention_mask=MASK, max_new_tokens=8, do_sample=False, **options)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gemma3_text", "gpt2"])
@pytest.mark.parametrize("beams", [1, 3])
def test_an_exact_cache_gives_the_models_own_tokens(make_model, kind, beams):
    model = make_model(kind)
    expected = generate(model, num_beams=beams), logits(model)
    assert torch.equal(generate(model, num_beams=beams, cache=qt.Cache(model, "f32")), expected[0])
    assert distance(logits(model), expected[1]) < 1e-4


@pytest.mark.parametrize(
    ("formats", "head_bytes", "error"),
    [(("q8_0",), 136, 0.03), (("q8_0", "q4_0"), 104, 0.2), (("turbo3",), 100, 0.5)],
)
@torch.no_grad()
def test_a_packed_cache_is_small_and_near(make_model, formats, head_bytes, error):
    model = make_model()
    expected = logits(model)
    cache = qt.Cache(model, *formats)
    parts = [model(ids, cache=cache).logits for ids in IDS.split([6, 4, 1], dim=1)]
    assert 1e-4 < distance(torch.cat(parts, dim=1), expected) < error
    assert cache.nbytes == 2 * 2 * 2 * 11 * head_bytes

    twin = copy.deepcopy(cache)
    twin.crop(-1)
    assert torch.equal(model(IDS[:, -1:], cache=twin).logits, parts[-1])
    assert cache.get_seq_length() == 11


def test_a_gradient_is_refused(make_model):
    model = make_model()
    with pytest.raises(ValueError, match="needs a gradient"):
        model(IDS, cache=qt.Cache(model, "f16"))
