import json
import shutil
from pathlib import Path

import pytest
import quantjit
import quantjit.torch as qt
import torch
import transformers
from conftest import IDS, distance, loaded, logits
from safetensors.torch import load_file, save_file

GOLDEN = Path(__file__).resolve().parents[2] / "data" / "golden" / "checkpoints"


@pytest.mark.parametrize(
    "scheme", ["gptq-4-act-order", "awq", "nf4", "mlx-3", "fp8", "w4a16-asymmetric", "nvfp4"]
)
def test_a_quantized_layer_stays_packed(make_model, scheme, tmp_path):
    """The golden layer is the model's first projection of keys."""
    shape = {"hidden_size": 192, "head_dim": 16, "tie_word_embeddings": True}
    model = make_model(**shape)
    model.save_pretrained(tmp_path)
    name = "model.layers.0.self_attn.k_proj"
    arrays = load_file(tmp_path / "model.safetensors")
    del arrays[f"{name}.weight"]
    for key, array in load_file(GOLDEN / scheme / "model.safetensors").items():
        arrays |= {name + key.removeprefix("layer"): array} if key != "decoded" else {}
    save_file(arrays | {f"{name}.bias": torch.zeros(32)}, tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(
        json.dumps(config | json.loads((GOLDEN / scheme / "config.json").read_text()))
    )

    values = quantjit.dequantize(quantjit.load(GOLDEN / scheme)["layer.weight"])
    model.get_submodule(name).weight.data = torch.from_numpy(values)
    packed = loaded(tmp_path)
    assert isinstance(packed.get_submodule(name), qt.Linear)
    assert packed.lm_head.weight is packed.model.embed_tokens.weight
    assert distance(logits(packed), logits(model)) < 1e-4
    packed.save_pretrained(tmp_path / "again")
    assert torch.equal(logits(loaded(tmp_path / "again")), logits(packed))


@pytest.mark.parametrize("kind", ["qwen3_moe", "mixtral", "gpt2"])
def test_a_float_checkpoint_loads_with_its_experts_stacked(make_model, kind, tmp_path):
    model = make_model(kind)
    model.save_pretrained(tmp_path, max_shard_size="1MB")
    assert distance(logits(loaded(tmp_path)), logits(model)) < 1e-4
    assert (
        loaded(tmp_path, dtype=torch.bfloat16)(torch.tensor([[1]])).logits.dtype == torch.bfloat16
    )


def test_a_tensor_that_is_missing_or_misshapen_is_named(make_model, tmp_path):
    make_model().save_pretrained(tmp_path)
    arrays = load_file(tmp_path / "model.safetensors")
    norm = arrays.pop("model.norm.weight").clone()
    for name, more, cause in (
        ("missing", {}, "lacks 1 tensors, such as model.norm.weight"),
        ("short", {"model.norm.weight": norm[1:]}, r"has the shape \(255,\)"),
        ("bytes", {"model.norm.weight": norm.to(torch.float8_e4m3fn)}, "does not explain"),
    ):
        (tmp_path / name).mkdir()
        shutil.copy(tmp_path / "config.json", tmp_path / name)
        save_file(arrays | more, tmp_path / name / "model.safetensors")
        with pytest.raises(ValueError, match=cause):
            qt.from_pretrained(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        qt.from_pretrained("absent.gguf")


def store_more(folder, arrays):
    path = folder / "model.safetensors"
    save_file({name: array.clone() for name, array in (load_file(path) | arrays).items()}, path)


def test_awqs_scales_divide_an_activation(make_model, tmp_path):
    model = make_model("starcoder2")
    expected, scales = logits(model), torch.logspace(-2, 2, 320, base=2)
    for layer in model.model.layers:
        layer.mlp.c_proj.weight.data *= scales
    model.save_pretrained(tmp_path)
    store_more(tmp_path, {f"model.layers.{layer}.mlp.act.scales": scales for layer in (0, 1)})
    config = json.loads((tmp_path / "config.json").read_text())
    config |= json.loads((GOLDEN / "awq" / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config))
    packed = qt.quantize_(loaded(tmp_path), "f32", act="f32")
    assert distance(logits(packed), expected) < 1e-4
    packed.save_pretrained(tmp_path / "again")
    assert torch.equal(logits(loaded(tmp_path / "again")), logits(packed))


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("model.layers.2.input_layernorm.weight", (256,)),
        ("model.layers.0.self_attn.q_proj.lora_A", (4, 256)),
        ("model.layers.0.self_attn.scales", (256,)),
        ("model.layers.0.mlp.experts.5.up_proj.weight", (64, 256)),
        ("model.norm.bias", (256,)),
        ("model.rotary_emb.original_inv_freq", (32,)),
        ("norm.weight", (256,)),
    ],
)
def test_a_tensor_without_a_place_refuses_the_load(make_model, name, shape, is_packed, tmp_path):
    model = make_model("qwen3_moe")
    (qt.quantize_(model, "f16") if is_packed else model).save_pretrained(tmp_path)
    store_more(tmp_path, {name: torch.ones(shape)})
    with pytest.raises(ValueError, match=f"(no place for|two stored).*{name}"):
        qt.from_pretrained(tmp_path)


def test_idle_tensors_are_passed_over(make_model, tmp_path):
    model = make_model("qwen3_moe")
    model.save_pretrained(tmp_path)
    idle = {
        "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(32),
        "model.layers.0.self_attn.k_scale": torch.ones(1),
        "model.layers.0.mlp.experts.1.up_proj.bias": torch.zeros(64),
    }
    store_more(tmp_path, idle)
    assert distance(logits(loaded(tmp_path)), logits(model)) < 1e-4
    bare = loaded(tmp_path, model_class=transformers.AutoModel)
    assert distance(bare(IDS)[0].detach(), model.model(IDS)[0].detach()) < 1e-4


def test_a_missing_buffer_is_named(make_model, tmp_path):
    make_model("glm4_moe").save_pretrained(tmp_path)
    arrays = load_file(tmp_path / "model.safetensors")
    kept = {name: array.clone() for name, array in arrays.items() if "correction" not in name}
    save_file(kept, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="lacks 1 tensors.*e_score_correction_bias"):
        qt.from_pretrained(tmp_path)


@pytest.mark.parametrize("is_packed", [False, True])
def test_the_named_file_is_what_loads(make_model, is_packed, tmp_path):
    base, tuned = make_model(), make_model()
    tuned.model.norm.weight.data *= -1
    if is_packed:
        base, tuned = (qt.quantize_(model, "q8_0", act="f32") for model in (base, tuned))
    tuned.save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").rename(tmp_path / "tuned.safetensors")
    base.save_pretrained(tmp_path, max_shard_size="1MB")
    shard = max(tmp_path.glob("model-*.safetensors")).name
    for name in ("tuned.safetensors", "", "config.json", shard, "model.safetensors.index.json"):
        expected = logits(tuned if "tuned" in name else base)
        assert distance(logits(loaded(tmp_path / name)), expected) < 1e-4

    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "model.safetensors.index.json").unlink()
    for name, cause in (
        ("", "name one file"),
        (shard, "no index lists it"),
        ("generation_config.json", "index|weight_map"),
    ):
        with pytest.raises(OSError, match=cause):
            qt.from_pretrained(tmp_path / name)
    config["transformers_weights"] = "tuned.safetensors"
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert distance(logits(loaded(tmp_path)), logits(tuned)) < 1e-4
