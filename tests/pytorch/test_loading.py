import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
import quantjit
import quantjit.torch as qt
import torch
import transformers
from conftest import distance, logits
from gguf_files import finish
from safetensors.torch import load_file, save_file

GOLDEN = Path(__file__).resolve().parents[1] / "golden" / "checkpoints"
Q8_0 = gguf.GGMLQuantizationType.Q8_0


def loaded(*arguments, **options):
    model = qt.from_pretrained(*arguments, act="f32", **options)
    model.set_attn_implementation("eager")
    return model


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


def write_gguf(model, path, architecture):
    """As llama.cpp's converter does, in Q8_0. The model takes on the rounded values."""
    config = model.config
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name("small")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_token_list([str(number) for number in range(config.vocab_size)])
    if architecture == "gpt2":
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        rope = config.rope_parameters.get("full_attention", config.rope_parameters)
        writer.add_rope_freq_base(rope["rope_theta"])
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(config.head_dim)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        if rope["rope_type"] == "linear":
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(rope["factor"])
        if rope["rope_type"] == "llama3":
            plain = rope["rope_theta"] ** -(np.arange(32, dtype=np.float32) / 32)
            writer.add_tensor("rope_freqs.weight", plain / model.model.rotary_emb.inv_freq.numpy())
    if architecture in ("gemma2", "gemma3"):
        writer.add_sliding_window(config.sliding_window)
    if architecture == "qwen3moe":
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)

    kind = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        values = parameter.data.numpy()
        values = values.T if ".c_" in name else values
        if name.endswith("experts.gate_up_proj"):
            stem = f"blk.{name.split('.')[2]}.ffn_{{}}_exps.weight"
            tensors = dict(
                zip(map(stem.format, ("gate", "up")), np.split(values, 2, axis=1), strict=True)
            )
        else:
            name = name if name.endswith(("weight", "bias")) else f"{name}.weight"
            suffixes = (".weight", ".bias")
            tensors = {
                names.get_name(name, suffixes)
                or names.get_name(name.partition(".")[2], suffixes): values
            }
        for name, values in tensors.items():
            if values.ndim == 1 or "gate_inp" in name:
                writer.add_tensor(name, values + ("gemma" in architecture))
                continue
            blocks = gguf.quantize(np.ascontiguousarray(values), Q8_0)
            values[...] = gguf.dequantize(blocks, Q8_0)
            if architecture == "llama" and ("attn_q" in name or "attn_k" in name):
                blocks = (
                    blocks.reshape(-1, 2, 32, blocks.shape[1]).swapaxes(1, 2).reshape(blocks.shape)
                )
            writer.add_tensor(name, blocks, raw_dtype=Q8_0)
    finish(writer)


LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
LLAMA3 |= {"original_max_position_embeddings": 8192}


@pytest.mark.parametrize(
    ("kind", "architecture", "changes"),
    [
        ("llama", "llama", {}),
        ("llama", "llama", {"rope_parameters": LLAMA3, "max_position_embeddings": 2**17}),
        ("qwen2", "qwen2", {}),
        ("qwen3", "qwen3", {}),
        ("qwen3_moe", "qwen3moe", {}),
        ("gemma", "gemma", {}),
        ("gemma2", "gemma2", {}),
        ("gemma3_text", "gemma3", {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
        ("gpt2", "gpt2", {}),
    ],
)
def test_a_gguf_model_gives_the_logits_of_its_source(
    make_model, kind, architecture, changes, tmp_path
):
    model = make_model(kind, **changes)
    write_gguf(model, tmp_path / "model.gguf", architecture)
    packed = loaded(tmp_path / "model.gguf")
    assert isinstance(packed.lm_head, qt.Linear)
    assert distance(logits(packed), logits(model)) < 1e-4
    packed.save_pretrained(tmp_path / "again")
    assert torch.equal(logits(loaded(tmp_path / "again")), logits(packed))
    if not changes and kind in ("llama", "qwen2", "qwen3", "gpt2"):
        theirs = transformers.AutoModelForCausalLM.from_pretrained(
            tmp_path, gguf_file="model.gguf", dtype=torch.float32
        )
        assert distance(logits(packed), logits(theirs)) < 1e-4


def test_another_architecture_is_refused_by_name(tmp_path):
    finish(gguf.GGUFWriter(tmp_path / "model.gguf", "mamba"))
    with pytest.raises(ValueError, match="'mamba' has no map"):
        qt.from_pretrained(tmp_path, gguf_file="model.gguf")
