"""What a packed model saves, and what the first release saved."""

import copy
import json
from pathlib import Path

import pytest
import quantjit
import quantjit.torch as qt
import torch
import transformers
from conftest import IDS, distance, is_packed, logits
from tiny import tiny_model
from transformers import AutoModel, AutoModelForCausalLM

DATA = Path(__file__).resolve().parents[2] / "data"
VERSION1 = DATA / "stored" / "version1" / "torch"
EAGER = {"attn_implementation": "eager"}


@pytest.mark.parametrize("kind", ["gpt2", "mixtral"])
@torch.no_grad()
def test_what_version_1_stored_still_loads(kind):
    """Never write those files again to make this pass."""
    folder = VERSION1 / kind
    fresh = AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder)).eval()
    qt.quantize_(fresh, "q8_0", act="f32").load_state_dict(torch.load(folder / "state_dict.pt"))
    expected, ids = torch.load(folder / "logits.pt"), torch.arange(1, 9)[None]
    assert distance(fresh(ids).logits, expected) < 1e-5
    assert distance(qt.from_pretrained(folder, act="f32")(ids).logits, expected) < 1e-5
    assert distance(AutoModelForCausalLM.from_pretrained(folder)(ids).logits, expected) < 0.05


def test_version_1s_order_of_inputs_still_loads():
    layer = qt.Linear(quantjit.quantize(torch.ones(32, 192), "q8_0"))
    layer.load_state_dict(torch.load(VERSION1 / "act-order.pt"))
    source = quantjit.load(DATA / "golden" / "checkpoints" / "gptq-4-act-order")["layer.weight"]
    assert torch.equal(layer.weight.dequantize(), torch.from_numpy(quantjit.dequantize(source)))


@pytest.mark.parametrize("kind", ["nemotron_h", "phimoe", "olmo_hybrid", "sarvam_moe", "olmo"])
@pytest.mark.parametrize("is_whole", [True, False])
@torch.no_grad()
def test_a_model_that_transformers_renames_loads_again(kind, is_whole, tmp_path):
    tiny_model(kind).save_pretrained(tmp_path / "floats")
    model = qt.from_pretrained(tmp_path / "floats")
    qt.quantize_(model if is_whole else model.base_model.layers, "q8_0", act="f32")
    model.save_pretrained(tmp_path / "packed")
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path / "packed")
    assert distance(loaded(IDS % 96).logits, model(IDS % 96).logits) < 1e-5


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
@pytest.mark.parametrize("part", ["model", "model.layers"])
def test_a_model_of_which_a_part_was_packed_loads_again(make_model, kind, part, tmp_path):
    model = make_model(kind)
    qt.quantize_(model.get_submodule(part), "q4_0")
    model.save_pretrained(tmp_path)
    assert torch.equal(logits(qt.from_pretrained(tmp_path, **EAGER)), logits(model))


@torch.no_grad()
def test_other_auto_classes_load_a_saved_model(make_model, tmp_path):
    model = qt.quantize_(make_model("mixtral"), "q4_0")
    model.save_pretrained(tmp_path)
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path, **EAGER)
    for bare in (AutoModel.from_pretrained(tmp_path, **EAGER), classifier.model):
        assert is_packed(bare.embed_tokens) and torch.equal(bare(IDS)[0], model.model(IDS)[0])


@pytest.mark.parametrize("kind", ["qwen2", "mixtral", "gpt2"])
def test_transformers_packs_as_it_loads(make_model, kind, tmp_path):
    make_model(kind).save_pretrained(tmp_path)
    options = {"formats": {"0.*attn": "q8_0"}, "skip": [r"1\.mlp"]}
    expected = logits(qt.quantize_(make_model(kind), "q4_0", **options))
    for load in (AutoModelForCausalLM.from_pretrained, qt.from_pretrained):
        model = load(tmp_path, quantization_config=qt.QuantjitConfig("q4_0", **options), **EAGER)
        assert torch.equal(logits(model), expected)
    model.save_pretrained(tmp_path / "again")
    assert torch.equal(logits(qt.from_pretrained(tmp_path / "again", **EAGER)), expected)


def test_a_dequantized_model_saves_an_ordinary_checkpoint(make_model, tmp_path):
    model = qt.quantize_(make_model("mixtral"), "q8_0", act="f32")
    model.save_pretrained(tmp_path)
    expected = logits(model)
    model.dequantize().save_pretrained(tmp_path)
    assert "quantjit" not in (tmp_path / "config.json").read_text()
    assert distance(logits(AutoModelForCausalLM.from_pretrained(tmp_path)), expected) < 1e-4


@pytest.mark.parametrize("change", [{"version": 2}, {"rotation": "hadamard"}])
def test_a_later_config_is_refused(make_model, change, tmp_path):
    qt.quantize_(make_model(), "q4_0").save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] |= change
    (tmp_path / "config.json").write_text(json.dumps(config))
    for load in (AutoModelForCausalLM.from_pretrained, qt.from_pretrained):
        with pytest.raises(ValueError, match="upgrade quantjit"):
            load(tmp_path)


def test_a_keyword_that_would_have_no_effect_is_refused(make_model, tmp_path):
    model = make_model()
    model.save_pretrained(tmp_path / "floats", variant="ema")
    with pytest.raises(ValueError, match=r"model\.ema\.safetensors"):
        qt.from_pretrained(tmp_path / "floats", variant="ema")
    qt.quantize_(model, "q8_0").save_pretrained(tmp_path / "packed")
    with pytest.raises(ValueError, match="keeps its formats"):
        qt.from_pretrained(tmp_path / "packed", quantization_config=qt.QuantjitConfig("q4_0"))


def test_saving_layers_of_several_modes_warns(make_model, tmp_path):
    model = qt.quantize_(make_model(), "q8_0", act="f32", skip=["mlp"])
    qt.quantize_(model, "q8_0", act="i8", skip=["attn"])
    with pytest.warns(RuntimeWarning, match="all will load as i8"):
        model.save_pretrained(tmp_path)


@pytest.mark.parametrize("act", [None, "i8", "w8a8"])
def test_a_saved_model_keeps_its_mode(make_model, act, tmp_path):
    qt.quantize_(make_model(), "q4_0", **{"act": act} if act else {}).save_pretrained(tmp_path)
    assert qt.from_pretrained(tmp_path).lm_head.weight.act == (act or "auto")
    config = json.loads((tmp_path / "config.json").read_text())
    del config["quantization_config"]["act"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    for load in (AutoModelForCausalLM.from_pretrained, qt.from_pretrained):
        assert load(tmp_path).lm_head.weight.act == "i8"


@pytest.mark.parametrize("part", ["", "model", "model.layers"])
def test_a_model_that_shares_the_config_does_not_change(make_model, part):
    model = make_model("mixtral")
    other = type(model)(model.config)
    before = copy.deepcopy(vars(other.config))
    qt.quantize_(model.get_submodule(part), "q4_0")
    assert vars(other.config) == before
    assert model.config.quantization_config.act == "auto"
    assert model.config is model.model.layers[0].mlp.experts.config
