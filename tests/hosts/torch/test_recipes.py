"""What quantize_ gives each matrix."""

import logging

import pytest
import quantjit
import quantjit.torch as qt
from conftest import distance, logits

EVEN = {"intermediate_size": 512}


def formats_of(model):
    return {
        name.removesuffix(".weight"): weight.parts[0].format.name
        for name, weight in model.named_parameters(remove_duplicate=False)
        if isinstance(weight, qt.PackedTensor)
    }


@pytest.mark.parametrize(
    ("kind", "changes"), [("llama", EVEN), ("qwen2", EVEN), ("gpt2", {}), ("mixtral", EVEN)]
)
def test_the_output_gets_more_bits_unless_pure(make_model, kind, changes, caplog):
    with caplog.at_level(logging.INFO, "quantjit"):
        mixed = qt.quantize_(make_model(kind, **changes), "q4_0")
    pure = qt.quantize_(make_model(kind, **changes), "q4_0", pure=True)
    assert set(formats_of(pure).values()) == {"q4_0"}
    output = formats_of(mixed)["lm_head"]
    assert output in ("q6_k", "q8_0") and f": {output}, since" in caplog.text
    is_tied = mixed.get_output_embeddings().weight is mixed.get_input_embeddings().weight
    assert is_tied == mixed.config.tie_word_embeddings
    exact = logits(make_model(kind, **changes))
    assert distance(logits(mixed), exact) < distance(logits(pure), exact)


def test_a_plan_is_what_is_then_done(make_model):
    model = make_model(**EVEN)
    plan = qt.plan(model, "Q4_K_M")
    assert not formats_of(model) and "lm_head" in str(plan)
    qt.quantize_(model, "Q4_K_M")
    assert formats_of(model) == {tensor.name: tensor.format.name for tensor in plan.tensors}
    held = sum(own.packed.data.size for own in model.parameters() if own.ndim == 2)
    assert plan.size == pytest.approx(held, rel=0.01)  # panels are padded


def test_patterns_choose_formats(make_model):
    model = make_model("qwen2", **EVEN)
    chosen = {r"0\.mlp": "q8_0", "mlp": quantjit.Format("q3_k"), "lm_head": "q5_0", "k_p": "keep"}
    got = formats_of(qt.quantize_(model, "q4_k", pure=True, formats=chosen))
    assert got["model.layers.0.mlp.up_proj"] == "q8_0"
    assert got["model.layers.1.mlp.up_proj"] == "q3_k"
    assert got["model.embed_tokens"] == got["lm_head"] == "q5_0"
    assert got["model.layers.1.self_attn.q_proj"] == "q4_k"
    assert "model.layers.0.self_attn.k_proj" not in got
    for pattern, cause in (("mpl", "matches no matrix"), ("*mlp", "no regular expression")):
        with pytest.raises(ValueError, match=cause):
            qt.quantize_(make_model(), "q4_0", formats={pattern: "q8_0"})


@pytest.mark.parametrize(("format", "bound"), [("f8_e4m3", 0.028), ("nvfp4", 0.092)])
def test_small_weights_get_a_factor(make_model, format, bound):
    model = make_model("mixtral", initializer_range=0.003)
    layer = model.model.layers[0]
    layer.mlp.experts.down_proj.data[1] *= 1e4
    floats = layer.self_attn.q_proj.weight.detach(), layer.mlp.experts.down_proj.detach()
    qt.quantize_(model, format, pure=True)
    query, down = (
        layer.self_attn.q_proj.weight.dequantize(),
        layer.mlp.experts.down_proj.dequantize(),
    )
    assert distance(query, floats[0]) < bound
    assert max(map(distance, down, floats[1])) < bound
