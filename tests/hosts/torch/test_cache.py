import copy
import pickle

import pytest
import quantjit.torch as qt
import torch
import transformers
from conftest import IDS, distance, logits
from tiny import tiny_model

no_expansion = pytest.mark.filterwarnings("error:.*expands")
may_expand = pytest.mark.filterwarnings("ignore:.*expands")
HYBRIDS = ("qwen3_5_text", "qwen3_next", "lfm2", "nemotron_h", "jamba")
# The first prompt is padded on the left.
MASK = (torch.arange(11) >= torch.tensor([[3], [0]])).long()


def generate(model, **options):
    return model.generate(IDS, attention_mask=MASK, max_new_tokens=8, do_sample=False, **options)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gemma3_text", "gpt2", "gpt_oss"])
@pytest.mark.parametrize("beams", [1, 3])
@no_expansion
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

    for twin in (copy.deepcopy(cache), pickle.loads(pickle.dumps(cache))):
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
@no_expansion
def test_windows_and_flags_are_those_of_transformers(make_model, kind, implementation, options):
    def in_parts(cache):
        parts = IDS.split([6, 3, 1, 1], dim=1)
        return torch.cat([model(ids, cache=cache, **options).logits for ids in parts], dim=1)

    model = make_model(kind)
    model.set_attn_implementation(implementation)
    expected = in_parts(transformers.DynamicCache(config=model.config))
    assert distance(in_parts(qt.Cache(model, "f32")), expected) < 1e-4


@torch.no_grad()
def test_an_attention_that_does_more_gets_floats(make_model, monkeypatch):
    model = make_model()
    with pytest.warns(RuntimeWarning, match="reads its packed cache itself"):
        assert model(IDS, cache=qt.Cache(model, "f32"), output_attentions=True).attentions

    source = transformers.models.llama.modeling_llama
    own = source.eager_attention_forward
    monkeypatch.setattr(
        source,
        "eager_attention_forward",
        lambda module, query, *rest, **options: own(module, query.tanh(), *rest, **options),
    )
    with pytest.warns(RuntimeWarning, match="reads its packed cache itself"):
        assert distance(model(IDS, cache=qt.Cache(model, "f32")).logits, logits(model)) < 1e-4


@pytest.mark.parametrize("kind", ["rwkv", "recurrent_gemma"])
def test_a_model_that_needs_another_cache_is_refused(kind):
    with pytest.raises(ValueError, match=f"{kind} needs .*own cache"):
        qt.Cache(tiny_model(kind), "q8_0")


def test_a_model_that_generates_without_a_cache_is_refused(make_model):
    model = make_model(use_cache=False)
    with pytest.raises(ValueError, match="use_cache = True"):
        generate(model, cache=qt.Cache(model, "f32"))
    assert torch.equal(
        generate(model, cache=qt.Cache(model, "f32"), use_cache=True), generate(model)
    )


@pytest.mark.parametrize(
    "kind",
    [
        *(pytest.param(kind, marks=no_expansion) for kind in HYBRIDS),
        pytest.param("deepseek_v3", marks=may_expand),
    ],
)
@torch.no_grad()
def test_hybrids_and_latent_attention_give_their_own_tokens(kind):
    model = tiny_model(kind)
    options = {"max_new_tokens": 4, "do_sample": False, "num_beams": 2}
    cache = qt.Cache(model, "f32")
    tokens = model.generate(IDS % 96, cache=cache, **options)
    assert cache.nbytes and torch.equal(tokens, model.generate(IDS % 96, **options))


@torch.no_grad()
@no_expansion
def test_an_encoder_decoder_packs_both_of_its_caches(whisper):
    model, inputs = whisper
    cache = qt.Cache(model, "q8_0")
    parts = [
        model(inputs["input_features"], decoder_input_ids=ids, cache=cache).logits
        for ids in IDS.split([9, 1, 1], dim=1)
    ]
    assert 1e-4 < distance(torch.cat(parts, dim=1), model(**inputs).logits) < 0.05
    assert cache.nbytes == 2 * 2 * 2 * 2 * (11 + 16) * 34
    options = {"input_features": inputs["input_features"], "max_new_tokens": 4}
    tokens = model.generate(cache=qt.Cache(model, "f32"), **options)
    assert torch.equal(tokens, model.generate(**options))


@torch.no_grad()
@no_expansion
def test_a_window_lets_go_of_the_past(make_model):
    model = make_model("gemma2", layer_types=["sliding_attention"] * 2, sliding_window=8)
    ids, cache = IDS.repeat(1, 10), qt.Cache(model, "f32")
    parts = [model(part, cache=cache).logits for part in ids.split([70] + [1] * 40, dim=1)]
    assert distance(torch.cat(parts, dim=1), model(ids).logits) < 1e-4
    assert cache.nbytes == 2 * 2 * 2 * 2 * 7 * 256
    assert cache.layers[0].keys._room[0]._room.shape[1] < 3 * 8


@torch.no_grad()
@no_expansion
def test_a_cropped_cache_leaves_earlier_views_alone(make_model):
    model = make_model()
    cache = qt.Cache(model, "q8_0")
    for ids in IDS.split([9, 1, 1], dim=1):
        model(ids, cache=cache)
    keys = cache.layers[0].keys
    expected = keys.dequantize()
    cache.crop(-2)
    model(IDS[:, :2], cache=cache)
    cache.batch_repeat_interleave(2)
    cache.batch_select_indices(torch.tensor([1, 2]))
    assert torch.equal(keys.dequantize(), expected)
    assert torch.equal(cache.layers[0].keys.dequantize()[:, :, :9], expected[:, :, :9])


@may_expand
@torch.no_grad()
def test_a_model_with_a_cache_compiles_as_one_graph(make_model):
    model = make_model(num_hidden_layers=1)
    torch.compiler.reset()
    compiled, cache = (
        torch.compile(model, fullgraph=True, backend="aot_eager"),
        qt.Cache(model, "f32"),
    )
    parts = [compiled(ids, cache=cache).logits for ids in IDS.split([7, 1, 1, 1, 1], dim=1)]
    assert cache.nbytes and distance(torch.cat(parts, dim=1), logits(model)) < 1e-4


@torch.no_grad()
def test_the_default_mode_rounds_the_queries(make_model):
    model = make_model()
    default, rounded, exact = (
        model(IDS, cache=qt.Cache(model, "q8_0", **options)).logits
        for options in ({}, {"act": "i8"}, {"act": "f32"})
    )
    assert torch.equal(default, rounded) and 0 < distance(default, exact) < 0.05
    with pytest.raises(ValueError, match="'w7a7', 'auto'"):
        qt.Cache(model, "q8_0", act="i4")
