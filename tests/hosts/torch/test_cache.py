import copy

import pytest
import quantjit.torch as qt
import torch
import transformers
from conftest import IDS, distance, logits

# The first prompt is padded on the left.
MASK = (torch.arange(11) >= torch.tensor([[3], [0]])).long()


def generate(model, **options):
    return model.generate(IDS, attention_mask=MASK, max_new_tokens=8, do_sample=False, **options)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gemma3_text", "gpt2", "gpt_oss"])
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


@pytest.mark.parametrize("kind", ["gemma2", "gpt_oss"])
def test_a_cache_leaves_its_model_as_it_was(make_model, kind):
    def behaviour():
        model.zero_grad()
        model(IDS, labels=IDS).loss.backward()
        options = {"output_logits": True, "return_dict_in_generate": True}
        steps = generate(model, cache_implementation="static", **options).logits
        attentions = model(IDS, output_attentions=True).attentions
        return *steps, *attentions, model.model.embed_tokens.weight.grad

    model = make_model(kind)
    expected = behaviour()
    generate(model, cache=qt.Cache(model, "q8_0"))
    assert model.config._attn_implementation == "eager"
    assert all(torch.equal(*pair) for pair in zip(behaviour(), expected, strict=True))


@pytest.mark.parametrize(
    ("kind", "implementation", "options"),
    [
        ("llama", "sdpa", {}),
        ("llama", "sdpa", {"is_causal": False}),
        ("gemma2", "eager", {"is_causal": False}),
        ("gemma3_text", "sdpa", {}),
        ("moshi", "sdpa", {}),
        ("moshi", "eager", {}),
    ],
)
@torch.no_grad()
def test_windows_and_flags_are_those_of_transformers(make_model, kind, implementation, options):
    def in_parts(cache):
        parts = IDS.split([6, 3, 1, 1], dim=1)
        return torch.cat([model(ids, cache=cache, **options).logits for ids in parts], dim=1)

    model = make_model(kind)
    model.set_attn_implementation(implementation)
    expected = in_parts(transformers.DynamicCache(config=model.config))
    assert distance(in_parts(qt.Cache(model, "f32")), expected) < 1e-4


@torch.no_grad()
def test_an_attention_that_does_more_is_refused(make_model, monkeypatch):
    model = make_model()
    for option in ("output_attentions", "temperature"):
        with pytest.raises(ValueError, match=f"has no {option}"):
            model(IDS, cache=qt.Cache(model, "f32"), **{option: True})

    source = transformers.models.llama.modeling_llama
    own = source.eager_attention_forward
    monkeypatch.setattr(
        source,
        "eager_attention_forward",
        lambda module, query, *rest, **options: own(module, query.tanh(), *rest, **options),
    )
    with pytest.raises(ValueError, match="LlamaAttention computes another attention"):
        model(IDS, cache=qt.Cache(model, "f32"))


@pytest.mark.parametrize("kind", ["mamba", "rwkv", "t5"])
def test_a_model_that_needs_another_cache_is_refused(kind):
    auto = transformers.AutoModelForSeq2SeqLM if kind == "t5" else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        model = auto.from_config(transformers.AutoConfig.for_model(kind, num_hidden_layers=1))
    with pytest.raises(ValueError, match=f"{kind} needs .*own cache"):
        qt.Cache(model, "q8_0")
