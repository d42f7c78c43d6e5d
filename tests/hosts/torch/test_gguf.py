import os
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
import quantjit
import quantjit.torch as qt
import torch
import transformers
from conftest import IDS, distance, is_packed, loaded, logits
from gguf_files import finish
from quantjit.torch._scaling import scaled

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def write_gguf(
    model, path, architecture, keys=None, *, spellings=None, has_scales=False, more=None
):
    """As llama.cpp's converter does, in Q8_0. The model takes on the rounded values.

    `keys` changes the file's keys, and None removes one.
    """
    config = model.config
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name("small")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_token_list(
        [(spellings or {}).get(number, str(number)) for number in range(config.vocab_size)]
    )
    if architecture == "gpt2":
        writer.add_feed_forward_length(4 * config.hidden_size)
        writer.add_layer_norm_eps(config.layer_norm_epsilon)
    else:
        rope = config.rope_parameters.get("full_attention", config.rope_parameters)
        writer.add_rope_freq_base(rope["rope_theta"])
        writer.add_feed_forward_length(config.intermediate_size)
        writer.add_head_count_kv(config.num_key_value_heads)
        writer.add_key_length(config.head_dim)
        writer.add_value_length(config.head_dim)
        writer.add_layer_norm_rms_eps(config.rms_norm_eps)
        if rope["rope_type"] == "llama3":
            plain = rope["rope_theta"] ** -(np.arange(32, dtype=np.float32) / 32)
            writer.add_tensor("rope_freqs.weight", plain / model.model.rotary_emb.inv_freq.numpy())
    if architecture in ("gemma2", "gemma3"):
        writer.add_sliding_window(config.sliding_window)
    if architecture == "qwen3moe":
        writer.add_expert_count(config.num_experts)
        writer.add_expert_used_count(config.num_experts_per_tok)
        writer.add_expert_feed_forward_length(config.moe_intermediate_size)
    for key, value in (keys or {}).items():
        key = key if key.startswith(("tokenizer.", "prism.")) else f"{architecture}.{key}"
        writer.kv_data[0].pop(key, None)
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, values in (more or {}).items():
        writer.add_tensor(name, np.float32(values))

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
            factors = np.float32(1)
            if has_scales and "_embd" not in name:
                factors = np.linspace(0.3, 5, len(values) if values.ndim == 3 else 1, dtype="f4")
                writer.add_tensor(name.replace(".weight", ".scale"), factors)
                writer.add_tensor(name.replace(".weight", ".input_scale"), factors)
                factors = factors.reshape(-1, *[1] * (values.ndim - 1))
            blocks = gguf.quantize(np.ascontiguousarray(values / factors), Q8_0)
            values[...] = gguf.dequantize(blocks, Q8_0) * factors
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
        ("gemma3_text", "gemma3", {}),
        ("gpt2", "gpt2", {}),
    ],
)
def test_a_gguf_model_gives_the_logits_of_its_source(
    make_model, kind, architecture, changes, tmp_path
):
    model = make_model(kind, **changes)
    write_gguf(model, tmp_path / "model.gguf", architecture)
    packed = loaded(tmp_path / "model.gguf")
    assert is_packed(packed.lm_head)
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


def rope(kind="default", theta=1e4, **more):
    return {"rope_type": kind, "rope_theta": theta} | more


def yarn(theta=1e4, **more):
    return rope("yarn", theta, factor=4.0, original_max_position_embeddings=64) | more


def by_layer(full, sliding):
    return {"rope_parameters": {"full_attention": full, "sliding_attention": sliding}}


LINEAR = {"rope_parameters": rope("linear", factor=4.0)}
YARN_KEYS = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 4.0,
    "rope.scaling.original_context_length": 64,
}
FULL, SLIDING = "full_attention", "sliding_attention"
# A model's type, its settings, and the keys that say the same.
KEYS = [
    ("llama", LINEAR, {"rope.scale_linear": 4.0}),
    ("llama", LINEAR, {"rope.scaling.factor": 4.0, "rope.scale_linear": 2.0}),
    ("llama", {}, {"rope.scaling.type": "none", "rope.scaling.factor": 4.0}),
    ("llama", {}, {"rope.scaling.type": "linear", "rope.scaling.factor": 0.0}),
    ("llama", {}, {"attention.head_count": [4, 4], "expert_count": 0, "vocab_size": 203}),
    ("llama", {"num_key_value_heads": 4}, {"attention.head_count_kv": None}),
    (
        "llama",
        {"rope_parameters": yarn(factor=1.0, attention_factor=1.5)},
        {"rope.scaling.attn_factor": 1.5},
    ),
    ("llama", {"rope_parameters": yarn()}, YARN_KEYS),
    (
        "llama",
        {"rope_parameters": yarn(attention_factor=1.5 * (1 + 0.1 * np.log(4).item()))},
        YARN_KEYS | {"rope.scaling.attn_factor": 1.5},
    ),
    ("qwen2", {"rope_parameters": yarn()}, YARN_KEYS | {"rope.scaling.yarn_beta_fast": 32.0}),
    ("qwen3", {"head_dim": 64}, {"attention.key_length": None, "attention.value_length": None}),
    (
        "qwen3_moe",
        {"intermediate_size": 128},
        {"expert_feed_forward_length": None, "expert_shared_feed_forward_length": 0},
    ),
    ("gemma2", LINEAR, {"rope.scaling.factor": 4.0, "rope.freq_base_swa": 1e4}),
    (
        "gemma2",
        {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
        {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    ),
    (
        "gemma2",
        {"layer_types": [FULL, SLIDING]},
        {"attention.sliding_window_pattern": [False, True]},
    ),
    ("gemma3_text", by_layer(rope(), rope()), {"rope.freq_base": None}),
    (
        "gemma3_text",
        by_layer(rope("linear", 1e6, factor=8.0), rope(theta=50.0)),
        {"rope.scaling.factor": 8.0, "rope.freq_base_swa": 50.0},
    ),
    ("gemma3_text", by_layer(yarn(), rope()), YARN_KEYS),
    (
        "gemma3_text",
        by_layer(*[yarn(factor=1.0, attention_factor=1.5) for _ in range(2)]),
        {"rope.scaling.attn_factor": 1.5},
    ),
    ("gemma3_text", {"layer_types": [FULL] * 6}, {"attention.sliding_window": None}),
    ("gemma3_text", {"layer_types": [SLIDING, FULL] * 3}, {"attention.sliding_window_pattern": 2}),
]


def architecture_of(kind):
    return kind.removesuffix("_text").replace("_", "")


@pytest.mark.parametrize(("kind", "changes", "keys"), KEYS)
def test_keys_and_their_defaults_are_followed(make_model, kind, changes, keys, tmp_path):
    model = make_model(kind, **changes)
    write_gguf(model, tmp_path / "model.gguf", architecture_of(kind), keys)
    packed = loaded(tmp_path / "model.gguf")
    assert distance(logits(packed), logits(model)) < 1e-4
    packed.save_pretrained(tmp_path / "again")
    assert torch.equal(logits(loaded(tmp_path / "again")), logits(packed))


@pytest.mark.parametrize(
    ("setting", "key", "value"),
    [
        ("attention_factor", "yarn_attn_factor", 1.5),
        ("beta_fast", "yarn_beta_fast", 4.0),
        ("beta_slow", "yarn_beta_slow", 4.0),
        ("truncate", "yarn_truncate", False),
    ],
)
def test_yarn_is_that_of_the_models_source(make_model, setting, key, value, tmp_path):
    model = make_model("qwen2", rope_parameters=yarn(**{setting: value}))
    write_gguf(model, tmp_path / "model.gguf", "qwen2", YARN_KEYS | {f"rope.scaling.{key}": value})
    with pytest.warns(RuntimeWarning, match=f"{key} is applied"):
        assert distance(logits(loaded(tmp_path / "model.gguf")), logits(model)) < 1e-4


def test_any_factors_of_rope_are_applied(make_model, tmp_path):
    model, factors = make_model(), np.linspace(3, 1, 32)
    model.model.rotary_emb.inv_freq /= 2 * torch.tensor(factors).float()
    keys, more = {"rope.scaling.factor": 2.0}, {"rope_freqs.weight": factors}
    write_gguf(model, tmp_path / "model.gguf", "llama", keys, more=more)
    assert distance(logits(loaded(tmp_path / "model.gguf")), logits(model)) < 1e-4


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("llama", "made_up", 1),
        ("llama", "attention.causal", False),
        ("llama", "attention.sliding_window", 4),
        ("llama", "attention.head_count_kv", [2, 4]),
        ("llama", "attention.layer_norm_rms_epsilon", None),
        ("llama", "rope.dimension_count", 32),
        ("llama", "rope.freq_base", "high"),
        ("llama", "rope.scaling.type", "longrope"),
        ("llama", "rope.scaling.yarn_ext_factor", 0.5),
        ("llama", "prism.hadamard.block_size", 32),
        ("gemma2", "rope.freq_base_swa", 50.0),
        ("gpt2", "attention.head_count_kv", 2),
    ],
)
def test_any_other_key_refuses_the_load(make_model, kind, name, value, tmp_path):
    write_gguf(make_model(kind), tmp_path / "model.gguf", kind, {name: value})
    with pytest.raises(ValueError, match=name):
        qt.from_pretrained(tmp_path / "model.gguf")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("rope_freqs.weight", [1] * 32),
        ("token_embd.scale", [2]),
        ("output.scale", [2]),
        ("blk.0.ffn_up.scale", [2] * 256),
    ],
)
def test_any_other_tensor_refuses_the_load(make_model, name, values, tmp_path):
    write_gguf(make_model("qwen2"), tmp_path / "model.gguf", "qwen2", more={name: values})
    with pytest.raises(ValueError, match=name):
        qt.from_pretrained(tmp_path / "model.gguf")


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "gpt2"])
def test_the_scales_of_tensors_are_applied(make_model, kind, tmp_path):
    model = make_model(kind)
    write_gguf(model, tmp_path / "model.gguf", architecture_of(kind), has_scales=True)
    packed = loaded(tmp_path / "model.gguf")
    assert distance(logits(packed), logits(model)) < 1e-4
    packed.save_pretrained(tmp_path / "again")
    assert torch.equal(logits(loaded(tmp_path / "again")), logits(packed))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format", ["f8_e4m3", "nvfp4", "iq4_ks", "turbo3"])
def test_a_scale_suits_any_format_and_keeps_its_kernels(format):
    x, values = np.split(np.random.default_rng(1).normal(size=(40, 256)).astype("f4"), [8])
    weights = quantjit.quantize(values, format)
    layer = qt.Linear(scaled(weights, np.float32([3e-4])))
    expected = torch.from_numpy(x @ quantjit.dequantize(weights).T * 3e-4)
    assert distance(layer(torch.from_numpy(x)), expected) < 0.02


@pytest.mark.parametrize(
    ("keys", "spellings", "expected"),
    [
        ({"eos_token_id": 9, "eot_token_id": 5, "eom_token_id": 6}, {}, {9, 5, 6}),
        ({"eos_token_id": 999}, {7: "<|im_end|>", 8: "<|file_sep|>"}, {2, 7, 8}),
        ({"fim_pad_token_id": 5}, {7: "<|fim_pad|>", 8: "<|end|>"}, {2, 5, 8}),
        ({}, {6: "<|end|>", 7: "<|return|>", 8: "<|call|>"}, {2, 7, 8}),
        ({}, {6: "</s>", 7: "<|tool_response>"}, {2, 7}),
    ],
)
def test_the_tokens_that_end_a_turn_are_llama_cpps(make_model, keys, spellings, expected, tmp_path):
    keys = {f"tokenizer.ggml.{key}": value for key, value in (keys | {"model": "llama"}).items()}
    write_gguf(make_model(), tmp_path / "model.gguf", "llama", keys, spellings=spellings)
    assert set(loaded(tmp_path / "model.gguf").generation_config.eos_token_id) == expected


def test_generation_ends_with_the_turn_and_avoids_suppressed_tokens(make_model, tmp_path):
    def generate(name, keys):
        write_gguf(make_model(), tmp_path / f"{name}.gguf", "llama", keys)
        loaded(tmp_path / f"{name}.gguf").save_pretrained(tmp_path / name)
        tokens = loaded(tmp_path / name).generate(IDS[:1], max_new_tokens=5, do_sample=False)
        return tokens[0, IDS.shape[1] :].tolist()

    tokens = generate("plain", {})
    assert len(tokens) == 5
    assert generate("turn", {"tokenizer.ggml.eot_token_id": tokens[1]}) == tokens[:2]
    assert tokens[0] not in generate("suppressed", {"tokenizer.ggml.suppress_tokens": tokens[:1]})
    own = transformers.GenerationConfig(suppress_tokens=[7])
    model = qt.from_pretrained(tmp_path / "suppressed.gguf", generation_config=own)
    assert model.generation_config.suppress_tokens == [7, tokens[0]]


@pytest.mark.parametrize("tied", [False, True])
def test_the_example_decoder_in_c_generates_as_transformers_does(make_model, tied, tmp_path):
    root, library = Path(__file__).parents[3], Path(quantjit.__file__).with_name("libquantjit.so.0")
    source, decoder = root / "docs" / "examples" / "decoder.c", tmp_path / "decoder"
    options = ["-I", library.with_name("include"), f"-Wl,-rpath,{library.parent}", "-lm"]
    subprocess.run(
        [os.environ.get("CC", "cc"), source, library, *options, "-o", decoder], check=True
    )
    model = make_model(tie_word_embeddings=tied)
    write_gguf(model, tmp_path / "model.gguf", "llama")
    command = [decoder, tmp_path / "model.gguf", "12", *map(str, IDS[0].tolist())]
    tokens, best = np.loadtxt(subprocess.check_output(command, text=True).splitlines()).T
    with torch.no_grad():
        text = torch.cat([IDS[0], torch.from_numpy(tokens).long()])
        expected = model(text[None]).logits[0, len(IDS[0]) - 1 : -1].max(-1)
    assert expected.indices.tolist() == tokens.tolist()
    np.testing.assert_allclose(best, expected.values, rtol=3e-3)  # its cache holds float16
