import json
import struct
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest
from gguf_files import finish

SHAPE = ("--n", 5, "--k", 768)


def raw_weights(golden, name):
    values = np.fromfile(golden / f"{name}.f32", dtype="<f4").reshape(5, 768)
    return (golden / f"{name}.blocks", "--format", name, *SHAPE, "--order", "row-major"), values


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.fixture
def x(tmp_path):
    values = np.random.default_rng(1).standard_normal((7, 768)).astype(np.float32)
    np.save(tmp_path / "x.npy", values)
    return values


@pytest.fixture
def model(tmp_path, golden):
    """A GGUF file with a q4_k matrix, a turbo3 matrix under a fork's id and an unknown type."""
    header = b"GGUF" + struct.pack("<IQQ", 3, 3, 0)
    data = b""
    for name, type_id, blocks in [(b"a", 12, "q4_k"), (b"b", 43, "turbo3"), (b"\x1b", 99, "q4_0")]:
        header += struct.pack("<Q1sIQQIQ", 1, name, 2, 768, 5, type_id, len(data))
        data += (golden / f"{blocks}.blocks").read_bytes()
        data += bytes(-len(data) % 32)
    (tmp_path / "model.gguf").write_bytes(header + bytes(-len(header) % 32) + data)
    return "model.gguf"


def test_dequant_gives_the_golden_values(jitbench, golden, tmp_path):
    weights, values = raw_weights(golden, "q5_k")
    jitbench("dequant", *weights, "--out", "w.npy")
    assert np.array_equal(np.load(tmp_path / "w.npy"), values)


def test_input_major_files_and_descriptor_paths(jitbench, golden, tmp_path):
    blocks = np.fromfile(golden / "q4_0.blocks", dtype=np.uint8).reshape(5, 24, 18)
    blocks.transpose(1, 0, 2).tofile(tmp_path / "w.bin")
    descriptor = golden.parents[2] / "formats" / "builtin" / "q4_0.toml"
    weights = ("w.bin", "--format", descriptor, *SHAPE, "--order", "input-major")
    jitbench("dequant", *weights, "--out", "w.npy")
    assert np.array_equal(np.load(tmp_path / "w.npy"), raw_weights(golden, "q4_0")[1])


@pytest.mark.parametrize(
    ("act", "tolerance"),
    [("f32", 1e-6), ("i16", 1e-4), ("bf16", 1e-2), ("i8", 2e-2), ("auto", 2e-2)],
)
@pytest.mark.parametrize(
    "options", [(), ("--prepack", "panel", "--threads", 3), ("--isa", "scalar")]
)
def test_matmul_agrees_with_numpy(jitbench, golden, tmp_path, x, act, tolerance, options):
    weights, values = raw_weights(golden, "q6_k")
    jitbench("matmul", *weights, "--x", "x.npy", "--out", "y.npy", "--act", act, *options)
    assert relative_error(np.load(tmp_path / "y.npy"), x.astype(float) @ values.T) < tolerance


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8"])
@pytest.mark.parametrize(
    "arrange", [np.asfortranarray, lambda x: x[0], lambda x: x[:6].reshape(2, 3, -1)]
)
def test_matmul_takes_arrays_as_numpy_saves_them(jitbench, golden, tmp_path, x, dtype, arrange):
    weights, values = raw_weights(golden, "q8_0")
    x = arrange(x.astype(dtype))
    np.save(tmp_path / "x.npy", x)
    jitbench("matmul", *weights, "--x", "x.npy", "--out", "y.npy")
    assert relative_error(np.load(tmp_path / "y.npy"), x.astype(float) @ values.T) < 1e-6


def test_errors_name_their_cause_and_keep_the_files(jitbench, golden, tmp_path, x):
    weights, _ = raw_weights(golden, "q4_0")
    (tmp_path / "y.npy").write_text("earlier")
    np.save(tmp_path / "wide.npy", x.T)
    np.save(tmp_path / "ints.npy", x.astype(int))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    for arguments, cause in [
        ((*weights[:-2], "--x", "x.npy", "--out", "y.npy"), "--order"),
        ((*weights[:4], 4, *weights[5:], "--x", "x.npy", "--out", "y.npy"), "2160"),
        ((*weights, "--x", "wide.npy", "--out", "y.npy"), "768"),
        ((*weights, "--x", "ints.npy", "--out", "y.npy"), "float"),
        ((*weights, "--x", "cut.npy", "--out", "y.npy"), "cut.npy"),
        ((*weights, "--x", "x.npy", "--out", "x.npy"), "input"),
    ]:
        assert cause in jitbench("matmul", *arguments, ok=False).stderr
    assert (tmp_path / "y.npy").read_text() == "earlier"
    assert np.array_equal(np.load(tmp_path / "x.npy"), x)


def test_a_clashing_type_needs_a_choice(jitbench, golden, tmp_path, model):
    arguments = ("dequant", model, "--tensor", "b", "--out", "w.npy")
    assert "turbo3 (size fits)" in jitbench(*arguments, ok=False).stderr
    jitbench(*arguments, "--type", "43=TURBO3")
    assert relative_error(np.load(tmp_path / "w.npy"), raw_weights(golden, "turbo3")[1]) < 1e-6


@pytest.mark.parametrize("command", [("verify",), ()])
def test_an_unknown_tensor_is_reported_and_the_others_run(jitbench, model, command):
    result = jitbench(*command, model)
    assert "q4_k" in result.stdout
    assert "type 99 is unknown" in result.stderr
    assert "\x1b" not in result.stdout + result.stderr


def test_only_verbose_runs_name_their_kernel(jitbench, model, x):
    arguments = ("matmul", model, "--tensor", "a", "--x", "x.npy", "--out", "y.npy")
    assert jitbench(*arguments, "--isa", "scalar").stderr == ""
    assert "quantjit: q4_k.row-major." in jitbench(*arguments, QUANTJIT_VERBOSE="1").stderr
    assert "QUANTJIT_ISA" in jitbench(*arguments, QUANTJIT_ISA="scalar").stderr


def test_bench_prints_json_and_cycles_through_memory(jitbench):
    shape = ("--n", 256, "--k", 256, "--m", "1,64")
    results = json.loads(
        jitbench("bench", "--format", "q4_0", *shape, "--rounds", 1, "--json").stdout
    )
    assert [result["m"] for result in results] == [1, 64]
    assert all(result["gflops"] > 0 for result in results)
    assert results[0]["cycled_bytes"] >= 200 << 20


def test_targets_is_bench_on_pairs_of_sizes(jitbench, tmp_path):
    quick = ("targets", "--format", "q4_0", "--threads", 1, "--rounds", 1, "--in-cache")
    text = jitbench(*quick, "--n", "16,32", "--k", "64,96", "--json", "--chart", "chart.svg").stdout
    assert [(case["n"], case["k"], case["m"], case["act"]) for case in json.loads(text)] == [
        (n, k, m, "i8") for n, k in ((16, 64), (32, 96)) for m in (1, 512)
    ]
    chart = ElementTree.parse(tmp_path / "chart.svg").getroot()
    assert chart.tag.endswith("}svg")
    assert "q4_0 32 x 96, M = 512, i8, panel, 1 thread" in chart.itertext()
    assert "give as many of each" in jitbench(*quick, "--n", 16, ok=False).stderr


def test_files_that_the_environment_names_are_inputs_too(jitbench, golden, tmp_path):
    descriptor = jitbench("formats", "q4_0").stdout
    (tmp_path / "f.toml").write_text(descriptor)
    weights, _ = raw_weights(golden, "q4_0")
    for variable in ({"QUANTJIT_FORMAT_PATH": "."}, {"QUANTJIT_PROFILE": "f.toml"}):
        result = jitbench("dequant", *weights, "--out", "f.toml", ok=False, **variable)
        assert "is also" in result.stderr
    assert (tmp_path / "f.toml").read_text() == descriptor


def test_every_part_of_a_split_model_is_an_input(jitbench, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=1)
    for name in "ab":
        writer.add_tensor(name, np.ones(32, np.float32))
    finish(writer)
    first, second = sorted(tmp_path.iterdir())
    before = second.read_bytes()
    result = jitbench("dequant", first, "--tensor", "a", "--out", second.name, ok=False)
    assert "is also the input" in result.stderr
    assert second.read_bytes() == before


def test_a_weight_with_a_factor_is_verified_but_not_decoded(jitbench, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_tensor("up.weight", np.ones((2, 3, 32), np.float32))
    writer.add_tensor("up.scale", np.array([2, 3], np.float32))
    finish(writer)
    assert "2 checked, 0 unusable" in jitbench("verify", "m.gguf").stdout
    dequant = ("dequant", "m.gguf", "--out", "w.npy", "--tensor")
    assert "'up.weight:stored'" in jitbench(*dequant, "up.weight", ok=False).stderr
    jitbench(*dequant, "up.weight:stored")
    assert np.array_equal(np.load(tmp_path / "w.npy"), np.ones((2, 3, 32)))


def test_a_checkpoints_folder_serves_as_a_model(jitbench, golden, tmp_path):
    folder = golden / "checkpoints" / "gptq-4-act-order"
    for name in ("layer.weight", "decoded"):
        jitbench("dequant", folder, "--tensor", name, "--out", f"{name}.npy")
    w = np.load(tmp_path / "layer.weight.npy")
    assert np.array_equal(w[::5], np.load(tmp_path / "decoded.npy"))
    np.save(tmp_path / "x.npy", np.eye(192, dtype=np.float32))
    options = ("--x", "x.npy", "--prepack", "panel", "--out", "y.npy")
    jitbench("matmul", folder, "--tensor", "layer.weight", *options)
    assert np.array_equal(np.load(tmp_path / "y.npy"), w.T)
    assert "2 checked, 0 unusable" in jitbench("verify", folder).stdout
