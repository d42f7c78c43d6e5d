"""safetensors checkpoints, against what each scheme's own library decoded."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import quantjit
from safetensors.numpy import load_file, save_file

GOLDEN = Path(__file__).resolve().parents[2] / "data" / "golden" / "checkpoints"
SCHEMES = sorted(folder.name for folder in GOLDEN.iterdir())
X = np.random.default_rng(1).standard_normal((21, 192), np.float32)


@pytest.fixture
def edited(tmp_path):
    """A copy of a checkpoint. An array of None is removed."""

    def edited(scheme, arrays=None, **options):
        folder = shutil.copytree(GOLDEN / scheme, tmp_path / scheme, dirs_exist_ok=True)
        config = json.loads((folder / "config.json").read_text())
        for section in config.values():
            section.update(options)
        (folder / "config.json").write_text(json.dumps(config))
        if arrays:
            merged = load_file(folder / "model.safetensors") | arrays
            kept = {name: array for name, array in merged.items() if array is not None}
            save_file(kept, folder / "model.safetensors")
        return folder

    return edited


def problem_of(folder):
    with pytest.warns(RuntimeWarning):
        model = quantjit.load(folder)
    assert "decoded" in model
    return model.unusable["layer.weight"]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_layer_has_its_librarys_values_in_every_order(scheme):
    model = quantjit.load(GOLDEN / scheme)
    assert list(model) == ["decoded", "layer.weight"]
    values = quantjit.dequantize(model["layer.weight"]).reshape(-1, 192)
    # Their libraries multiply in another order, and that of NVFP4 rounds to bf16.
    tolerance = {"nvfp4": 2**-8, "modelopt-nvfp4": 2**-22, "int8": 2**-22}.get(scheme, 0)
    np.testing.assert_allclose(values[::5], quantjit.dequantize(model["decoded"]), rtol=tolerance)
    for order in ("row-major", "input-major", "panel"):
        w = model.read("layer.weight", order)
        w = w[0] if len(w.shape) == 3 else w
        expected = X @ values[: w.shape[0]].T
        for act, error in (("f32", 1e-5), ("i16", 2e-4), ("bf16", 0.01), ("i8", 0.02)):
            for rows in (1, 21):
                y = quantjit.matmul_wt(X[:rows], w, act=act)
                assert abs(y - expected[:rows]).max() < error * abs(expected).max()


def test_reordered_inputs_follow_views_gates_and_16_bit_floats():
    w = quantjit.load(GOLDEN / "gptq-4-act-order")["layer.weight"]
    values, stored = quantjit.dequantize(w), w.with_input_order(None)
    assert np.array_equal(values[:, w.input_order], quantjit.dequantize(stored))
    assert np.array_equal(quantjit.dequantize(quantjit.prepack(w[3:9])), values[3:9])
    with pytest.raises(ValueError, match="input_order"):
        w.data.tobytes()
    x = X.astype(np.float16)
    gates = x @ quantjit.dequantize(stored).T
    expected = gates / (1 + np.exp(-gates)) * (x @ values.T)
    np.testing.assert_allclose(quantjit.matmul_wt(x, w, gate=stored), expected, atol=1e-3)
    for wrong in ([0] * 192, range(191), range(1, 193)):
        with pytest.raises(ValueError, match="each number below in = 192 once"):
            w.with_input_order(list(wrong))


def test_a_layer_may_span_shards(edited):
    folder = edited("awq")
    arrays = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {name: f"model-0000{i}-of-00004.safetensors" for i, name in enumerate(arrays, 1)}
    for name, shard in shards.items():
        save_file({name: arrays[name]}, folder / shard)
    with pytest.raises(OSError, match="download the index"):
        quantjit.load(folder)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for path in (folder, folder / shards["decoded"]):
        assert np.array_equal(
            quantjit.dequantize(quantjit.load(path)["layer.weight"])[::5], arrays["decoded"]
        )
    (folder / shards["layer.scales"]).unlink()
    with pytest.raises(OSError, match=f"missing; download .*{shards['layer.scales']}"):
        quantjit.load(folder)


@pytest.mark.parametrize(
    ("scheme", "options", "cause"),
    [
        ("awq", {"quant_method": "hqq"}, "quant_method = hqq, for which there is no scheme"),
        ("awq", {"version": "gemv"}, "version = gemv, but the scheme awq takes"),
        ("gptq-4", {"bits": 3}, "bits = 3"),
        ("gptq-4", {"quant_method": None}, "name the quant_method, which is missing"),
        ("gptq-4", {"checkpoint_format": "marlin"}, "checkpoint_format = marlin"),
        ("gptq-4", {"dynamic": {"up": {"adapter": 8}}}, "adapter = 8, which the scheme"),
        ("w4a16", {"sparsity_config": {"format": "sparse-bitmask"}}, "format = sparse-bitmask"),
        ("auto-round", {"data_type": "mx_fp"}, "data_type = mx_fp"),
        ("w4a16", {"transform_config": {"type": "hadamard"}}, "transform_config.type"),
        ("nf4", {"load_in_4bit": False}, "load_in_4bit = false"),
        ("mlx-4", {"mode": "mxfp8"}, "mode = mxfp8"),
        ("awq", {"meta": {"a": 1}, "meta2": {"a": 1}}, "meta2.a = 1"),
        (
            "awq",
            {"quant_method": "quantjit"},
            "load its folder with quantjit.torch.from_pretrained",
        ),
    ],
)
def test_an_unknown_scheme_or_option_is_refused_by_name(edited, scheme, options, cause):
    with pytest.raises(quantjit.Error, match=cause):
        quantjit.load(edited(scheme, **options))


@pytest.mark.parametrize(
    ("scheme", "arrays", "options", "cause"),
    [
        (
            "gptq-4",
            {},
            {"group_size": 32},
            "has the shape [3, 32], but by the config it has [6, 32]",
        ),
        ("gptq-4", {}, {"group_size": 0}, "cannot be worked out"),
        ("gptq-4", {}, {"bits": 8}, "by the config"),
        ("mlx-4", {}, {"bits": 8}, "by the config"),
        ("nf4", {}, {"bnb_4bit_use_double_quant": True}, "holds F32"),
        ("gptq-4-act-order", {"layer.g_idx": None}, {}, "desc_act = true, but 'layer.g_idx'"),
        ("awq", {"layer.qzeros": None}, {}, "needs an array 'layer.qzeros'"),
        ("awq", {"layer.smooth": np.ones(192, np.float32)}, {}, "does not know its array"),
    ],
)
def test_a_layer_that_contradicts_the_config_is_unusable(edited, scheme, arrays, options, cause):
    assert cause in problem_of(edited(scheme, arrays, **options))


def test_what_cannot_be_imported_without_a_guess_is_refused(edited):
    zeros = {"layer.qzeros": np.full((3, 4), -1, np.int32)}
    with pytest.raises(quantjit.Error, match="read in different ways"):
        quantjit.load(edited("gptq-4", zeros))["layer.weight"]
    assert quantjit.load(edited("gptq-v2-4", zeros))["layer.weight"].shape == (32, 192)
    with pytest.raises(quantjit.Error, match="does not give each group"):
        quantjit.load(edited("gptq-4", {"layer.g_idx": np.zeros(192, np.int32)}))["layer.weight"]


def test_groups_are_needed_only_where_inputs_are_reordered(edited):
    for scheme, options in (("gptq-4", {"static_groups": True}), ("gptq-8-channels", {})):
        found = quantjit.load(edited(scheme, {"layer.g_idx": None}, desc_act=True, **options))
        expected = quantjit.load(GOLDEN / scheme)["layer.weight"]
        assert np.array_equal(found["layer.weight"].data, expected.data)
    config = json.loads((GOLDEN / "w4a16" / "config.json").read_text())
    groups = config["quantization_config"]["config_groups"]
    groups["group_0"]["weights"]["actorder"] = "weight"
    assert "layer.weight" in quantjit.load(edited("w4a16", config_groups=groups))
    groups["group_0"]["weights"]["actorder"] = "group"
    assert "'layer.weight_g_idx'" in problem_of(edited("w4a16", config_groups=groups))


def test_symmetric_zero_points_must_fit_their_version(edited):
    def read(scheme, code):
        zeros = np.full((3, 4), 0x11111111 * code, np.uint32).view(np.int32)
        model = quantjit.load(edited(scheme, {"layer.qzeros": zeros}, sym=True))
        return quantjit.dequantize(model["layer.weight"])

    assert np.array_equal(read("gptq-4", 7), read("gptq-v2-4", 8))
    with pytest.raises(quantjit.Error, match="code 8 .* format = gptq, .*sym = true, each is 7"):
        read("gptq-4", 8)
    with pytest.raises(quantjit.Error, match="code 7 .* format = gptq_v2, .* each is 8"):
        read("gptq-v2-4", 7)


def test_both_configs_of_gptq_have_a_say_in_its_version(edited):
    folder = edited("gptq-v2-4", format=None)
    (folder / "quantize_config.json").write_text('{"checkpoint_format": "gptq_v2"}')
    model = quantjit.load(folder)
    assert np.array_equal(
        quantjit.dequantize(model["layer.weight"])[::5], quantjit.dequantize(model["decoded"])
    )
    del model  # Windows lets nobody overwrite a mapped file
    with pytest.raises(OSError, match="quantize_config.json' has .gptq_v2"):
        quantjit.load(edited("gptq-v2-4", checkpoint_format="gptq"))


@pytest.mark.parametrize(
    ("scheme", "options"),
    [
        ("fp8", {"weight_per_tensor": False, "act_per_tensor": False, "fmt": "float8_e4m3fn"}),
        ("w4a16", {"sparsity_config": {"format": "dense", "sparsity_structure": "2:4"}}),
        ("gptq-4", {"provider": "auto-round", "iters": 200, "data_type": "int", "amp": True}),
        ("awq", {"provider": "auto-round", "zero_point": False, "sym": True}),
        ("awq", {"quant_method": "auto-round", "packing_format": "auto_round:auto_awq"}),
    ],
)
def test_options_that_change_no_weight_are_known(edited, scheme, options):
    values = (
        quantjit.load(own)["layer.weight"] for own in (edited(scheme, **options), GOLDEN / scheme)
    )
    assert np.array_equal(*map(quantjit.dequantize, values))


def test_modelopts_own_config_is_read(edited):
    folder = edited("modelopt-nvfp4")
    options = {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head"]}
    (folder / "config.json").write_text("{}")
    (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": options}))
    assert quantjit.load(folder)["layer.weight"].format.name == "nvfp4_pairs"


def test_bitsandbytes_bytes_must_be_in_rows(edited):
    assert "layer.weight" in quantjit.load(edited("int8", {"layer.weight_format": None}))
    assert "weight_format" in problem_of(edited("int8", {"layer.weight_format": np.array(2, "u1")}))


def test_a_whole_number_may_have_a_point(edited):
    found = quantjit.load(edited("gptq-4", bits=4.0, group_size=64.0))["layer.weight"]
    assert np.array_equal(found.data, quantjit.load(GOLDEN / "gptq-4")["layer.weight"].data)


def test_a_tensor_that_is_stored_twice_is_unusable(edited):
    stored = load_file(GOLDEN / "mxfp4" / "model.safetensors")
    name = next(name for name in stored if name.endswith("_blocks")).removesuffix("_blocks")
    with pytest.warns(RuntimeWarning, match="stored twice"):
        quantjit.load(edited("mxfp4", {name: np.ones((32, 192), np.float32)}))


def test_a_layer_may_have_options_of_its_own(edited):
    own = quantjit.load(edited("mlx-3", bits=8, layer={"bits": 3, "group_size": 32}))
    assert np.array_equal(
        own["layer.weight"].data, quantjit.load(GOLDEN / "mlx-3")["layer.weight"].data
    )


def test_the_arrays_choose_among_config_groups(edited):
    groups = {}
    for scheme in ("w8a16", "w4a16-asymmetric", "w4a16"):
        config = json.loads((GOLDEN / scheme / "config.json").read_text())
        groups[scheme] = config["quantization_config"]["config_groups"]["group_0"]
    for scheme in groups:
        found = quantjit.load(edited(scheme, config_groups=groups))["layer.weight"]
        assert np.array_equal(found.data, quantjit.load(GOLDEN / scheme)["layer.weight"].data)


def test_autogptqs_own_config_is_read_and_none_leaves_the_arrays_unusable(edited):
    folder = edited("gptq-4")
    (folder / "config.json").unlink()
    with pytest.warns(RuntimeWarning, match="no config.json"):
        assert "layer.weight" not in quantjit.load(folder)
    (folder / "quantize_config.json").write_bytes(b'\xef\xbb\xbf{"bits": 4,\r\n"group_size": 64}')
    assert quantjit.load(folder)["layer.weight"].shape == (32, 192)


def test_the_documented_scheme_works_without_a_compiler(tmp_path, monkeypatch):
    page = (GOLDEN.parents[3] / "docs" / "checkpoints.md").read_text()
    (tmp_path / "schemes").mkdir()
    (tmp_path / "schemes" / "mine.toml").write_text(page.split("```toml\n")[1].split("```")[0])
    monkeypatch.setenv("QUANTJIT_FORMAT_PATH", str(tmp_path))
    codes = np.random.default_rng(2).integers(-128, 128, (96, 5), np.int8)
    scales = np.arange(1, 6, dtype=np.float16)
    save_file({"up.codes": codes, "up.scales": scales}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"quantization_config": {"quant_method": "mine"}}')
    w = quantjit.load(tmp_path)["up.weight"]
    assert np.array_equal(quantjit.dequantize(w), codes.T * scales[:, None].astype(np.float32))


@pytest.mark.parametrize(
    ("name", "text", "breaks_gptq"),
    [
        ("mine", "version = [", False),
        ("mine", 'version = 2\nwhen.quant_method = "mine"', False),
        ("mine", 'version = 1\nwhen.quant_method = "gptq"\n[[variant]]\nwhen.bits = "3"', False),
        ("mine", 'version = 1\nwhen.quant_method = "gptq"', True),
        ("gptq", "version = [", True),
    ],
)
def test_a_broken_scheme_fails_only_its_own_checkpoints(
    edited, tmp_path, monkeypatch, name, text, breaks_gptq
):
    (tmp_path / "schemes").mkdir()
    (tmp_path / "schemes" / f"{name}.toml").write_text(text)
    monkeypatch.setenv("QUANTJIT_FORMAT_PATH", str(tmp_path))
    assert "layer.weight" in quantjit.load(GOLDEN / "awq")
    if not breaks_gptq:
        assert "layer.weight" in quantjit.load(GOLDEN / "gptq-4")
    with pytest.raises(quantjit.Error, match=f"{name}.toml:"):
        quantjit.load(edited("gptq-4", quant_method="gptq" if breaks_gptq else "mine"))
