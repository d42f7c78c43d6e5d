import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import quantjit
import quantjit.torch as qt
import torch
import transformers
from conftest import IDS, distance, is_packed, loaded, logits
from safetensors.torch import load_file, save_file
from tiny import tiny_model

GOLDEN = Path(__file__).resolve().parents[2] / "data" / "golden" / "checkpoints"
MODELS = GOLDEN.with_name("models")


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
    assert is_packed(packed.get_submodule(name))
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


@pytest.mark.parametrize("was_packed", [False, True])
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
def test_a_tensor_without_a_place_refuses_the_load(make_model, name, shape, was_packed, tmp_path):
    model = make_model("qwen3_moe")
    (qt.quantize_(model, "f16") if was_packed else model).save_pretrained(tmp_path)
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


@pytest.mark.parametrize("was_packed", [False, True])
def test_the_named_file_is_what_loads(make_model, was_packed, tmp_path):
    base, tuned = make_model(), make_model()
    tuned.model.norm.weight.data *= -1
    if was_packed:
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


@pytest.mark.parametrize("was_packed", [False, True])
def test_transformers_keywords_are_taken(make_model, was_packed, tmp_path):
    model = make_model().bfloat16()
    (qt.quantize_(model, "q8_0") if was_packed else model).save_pretrained(tmp_path / "inner")
    options = {"subfolder": "inner", "local_files_only": True, "use_cache": False}
    for more, dtype in (
        ({"device_map": "cpu"}, torch.float32),
        ({"device_map": "auto", "dtype": "auto"}, torch.bfloat16),
        ({"torch_dtype": torch.float16}, torch.float16),
    ):
        own = loaded(tmp_path, **options, **more)
        assert {values.dtype for values in own.parameters()} == {dtype}
        assert own.config._attn_implementation == "eager" and not own.config.use_cache
        assert distance(logits(own), logits(model)) < 0.1
    with pytest.raises(ValueError, match="need the cpu"):
        loaded(tmp_path / "inner", device_map="meta")


@torch.no_grad()
def test_whisper_keeps_its_encoder(whisper, tmp_path):
    model, inputs = whisper
    for name in ("floats", "packed"):
        model.save_pretrained(tmp_path / name)
        assert distance(loaded(tmp_path / name)(**inputs).logits, model(**inputs).logits) < 1e-4
        qt.quantize_(model, "q8_0", act="f32")


def test_a_shard_is_opened_once(make_model, tmp_path, monkeypatch):
    """Each opening reads the whole header, so one for each array would be quadratic."""
    make_model().save_pretrained(tmp_path)
    opened, own = [], qt._saved.safe_open
    monkeypatch.setattr(qt._saved, "safe_open", lambda *a, **k: opened.append(a) or own(*a, **k))
    loaded(tmp_path)
    assert len(opened) == 1


@pytest.mark.filterwarnings("error:.*expands")
@pytest.mark.parametrize("kind", ["nemotron_h", "deepseek_v4", "mixtral", "mamba2"])
@torch.no_grad()
def test_transformers_renames_and_stacks_quantized_layers(kind, tmp_path):
    """In FP8 with scales of one. Mamba-2 has Infinity in its config."""
    tiny_model(kind).save_pretrained(tmp_path)
    arrays = {name: own.clone() for name, own in load_file(tmp_path / "model.safetensors").items()}
    names = [name for name in arrays if re.search(r"(_proj|\.w[123]|\.wq_.)\.weight$", name)]
    codes = {name: arrays[name].to(torch.float8_e4m3fn) for name in names}
    store_more(tmp_path, {name: own.float() for name, own in codes.items()})
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)(IDS % 96).logits
    store_more(tmp_path, codes | {f"{name}_scale_inv": torch.ones(1, 1) for name in names})
    config = json.loads((tmp_path / "config.json").read_text())
    config["quantization_config"] = {"quant_method": "fp8"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    model = loaded(tmp_path)
    assert distance(model(IDS % 96).logits, expected) < 1e-4
    experts = [own for name, own in model.named_parameters() if ".experts." in name]
    assert all(isinstance(own, qt.PackedTensor) for own in experts)


@pytest.mark.filterwarnings("ignore:.*are floats now", "error:.*expands")
@pytest.mark.parametrize("name", sorted(path.stem for path in MODELS.glob("*.npy")))
@torch.no_grad()
def test_what_llama_cpp_and_mlx_lm_convert_gives_its_logits(name, tmp_path):
    model = loaded(MODELS / (name if name.startswith("mlx") else f"{name}.gguf"))
    ids, expected = torch.arange(3, 13)[None], torch.from_numpy(np.load(MODELS / f"{name}.npy"))
    assert distance(model(ids).logits, expected) < 1e-4
    large = [own for key, own in model.named_parameters() if re.search("_proj(.weight)?$", key)]
    assert sum(isinstance(own, qt.PackedTensor) for own in large) >= len(large) - 2
    model.save_pretrained(tmp_path)
    assert distance(loaded(tmp_path)(ids).logits, expected) < 1e-4


@pytest.mark.parametrize(
    ("suffix", "shape"),
    [("scale_inv", ()), ("scale_inv", (2, 3)), ("scale", ()), ("scale", (1,)), ("scale", (256, 1))],
)
def test_fp8_without_a_size_of_tiles_has_that_of_its_scales(suffix, shape, tmp_path):
    codes, scales = torch.randn(256, 384).to(torch.float8_e4m3fn), torch.rand(shape)
    save_file({"a.weight": codes, f"a.weight_{suffix}": scales}, tmp_path / "model.safetensors")
    config = {"quant_method": "fp8", "activation_scheme": "static"}
    (tmp_path / "config.json").write_text(json.dumps({"quantization_config": config}))
    tiles = torch.atleast_2d(scales)
    expected = codes.float() * torch.kron(
        tiles, torch.ones(256 // len(tiles), 384 // len(tiles[0]))
    )
    assert np.array_equal(quantjit.dequantize(quantjit.load(tmp_path)["a.weight"]), expected)
