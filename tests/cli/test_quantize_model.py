"""jitbench quantize on whole models, read back by gguf-py."""

import os
import struct
import subprocess

import gguf
import numpy as np
import pytest
from conftest import ROOT
from gguf_files import FIRST_CARRIED_TYPE, FORMATS_KEY, add_blocks, finish, write_gguf
from systems import needs

RNG = np.random.default_rng(1)
TENSORS = {
    "token_embd.weight": RNG.standard_normal((37, 256)).astype(np.float16),
    "blk.0.attn_norm.weight": RNG.standard_normal(256, np.float32),
    "blk.0.attn_v.weight": RNG.standard_normal((1100, 256), np.float32),
    "blk.0.ffn_down.weight": RNG.standard_normal((5, 96), np.float32),
    "blk.0.ffn_gate_inp.weight": RNG.standard_normal((3, 256), np.float32),
    "blk.0.ffn_up_exps.weight": RNG.standard_normal((3, 7, 256), np.float32),
    "blk.0.odd.weight": RNG.standard_normal((2, 7), np.float32),
    "blk.0.ids.weight": np.arange(512, dtype=np.int32).reshape(2, 256),
}
EXPERTS = "blk.0.ffn_up_exps.weight"
IMPORTANCE = np.exp(2 * RNG.standard_normal((3, 256))).astype(np.float32)
MINE = (ROOT / "formats" / "builtin" / "q4_0.toml").read_text().replace("q - 8", "q - 7.5")


def write_model(path, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_file_type(1)
    writer.add_array("tokenizer.ggml.tokens", ["a", "日本", ""])
    writer.add_array("nested", [[1], [2, 3]])
    writer.add_float32("epsilon", 0.25)
    if not options:
        writer.add_custom_alignment(64)
    for name, values in TENSORS.items():
        writer.add_tensor(name, values)
    finish(writer)


@pytest.fixture(autouse=True)
def model(tmp_path):
    write_model(tmp_path / "m.gguf")


@pytest.fixture
def quantize(jitbench, tmp_path):
    def quantize(format, *options, source="m.gguf", ok=True):
        arguments = (source, "--format", format, "--pure", *options, "--out", "out.gguf")
        said = jitbench("quantize", *arguments, ok=ok).stderr
        assert (tmp_path / "out.gguf").exists() == ok
        return said

    return quantize


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def error_of(tensor):
    return gguf.dequantize(tensor.data, tensor.tensor_type) - TENSORS[tensor.name]


def test_patterns_and_fallbacks_choose_formats_and_the_rest_is_kept(quantize, tmp_path):
    said = quantize("q4_k", "--tensor", "^token=q8_0", "--tensor", "attn_[kv]|embd=Q6_K")
    tensors = tensors_of(tmp_path / "out.gguf")
    kinds = [tensor.tensor_type.name for tensor in tensors.values()]
    assert kinds == ["Q8_0", "F32", "Q6_K", "IQ4_NL", "F32", "Q4_K", "F16", "I32"]
    assert "ffn_down.weight: rows of 96 do not fit q4_k" in said and "using iq4_nl" in said
    assert np.array_equal(tensors.pop("blk.0.ids.weight").data, TENSORS["blk.0.ids.weight"])
    for tensor in tensors.values():
        assert np.sqrt(np.mean(error_of(tensor) ** 2)) < 0.09

    fields = [gguf.GGUFReader(tmp_path / name).fields for name in ("m.gguf", "out.gguf")]
    assert fields[1]["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q6_K
    for key in ("general.alignment", "tokenizer.ggml.tokens", "nested", "epsilon"):
        assert list(map(bytes, fields[0][key].parts)) == list(map(bytes, fields[1][key].parts))


def test_threads_and_parts_do_not_change_the_result(quantize, tmp_path):
    write_model(tmp_path / "parts.gguf", split_max_tensors=3)
    results = []
    for source, threads in (("m.gguf", 1), ("parts-00002-of-00003.gguf", 5)):
        quantize("q5_k", "--threads", threads, "--fallback", "keep", source=source)
        results.append([bytes(t.data) for t in tensors_of(tmp_path / "out.gguf").values()])
        assert "split.count" not in gguf.GGUFReader(tmp_path / "out.gguf").fields
    assert results[0] == results[1]
    assert results[0][3] == bytes(TENSORS["blk.0.ffn_down.weight"])


def test_only_a_format_without_a_public_id_is_carried(quantize, tmp_path):
    # It still claims the id of q4_0.
    (tmp_path / "mine.toml").write_bytes(MINE.encode())
    assert "quantjit-run" in quantize("mine.toml", "--tensor", "attn_v=iq4_ks")
    stored = (tmp_path / "out.gguf").read_bytes()
    assert stored.count(MINE.encode()) == 1 and FORMATS_KEY.encode() in stored
    assert struct.pack("<QQI", 256, 37, FIRST_CARRIED_TYPE) in stored
    assert struct.pack("<QQI", 256, 1100, 144) in stored

    (tmp_path / "mine.toml").unlink()
    (tmp_path / "out.gguf").rename(tmp_path / "mine.gguf")
    quantize("f32", source="mine.gguf")
    assert FORMATS_KEY not in gguf.GGUFReader(tmp_path / "out.gguf").fields
    assert 0.05 < np.std(error_of(tensors_of(tmp_path / "out.gguf")[EXPERTS])) < 0.1


def older_form(name, values):
    counts = struct.pack("<II", 4, values.size)
    return struct.pack("<II", 1, len(name)) + name.encode() + counts + values.tobytes()


def test_both_forms_of_importance_matrix_serve_each_expert(quantize, tmp_path):
    sums = {f"{EXPERTS}.in_sum2": IMPORTANCE, f"{EXPERTS}.counts": np.ones((3, 1), np.float32)}
    write_gguf(tmp_path / "new.imatrix", None, **sums)
    (tmp_path / "old.imatrix").write_bytes(older_form(EXPERTS, IMPORTANCE))
    losses = []
    for options in ((), ("--imatrix", "new.imatrix"), ("--imatrix", "old.imatrix")):
        said = quantize("iq4_xs", *options)
        error = error_of(tensors_of(tmp_path / "out.gguf")[EXPERTS])
        losses.append((error**2 * IMPORTANCE[:, None]).sum(axis=(1, 2)))
    assert (losses[1] < 0.8 * losses[0]).all() and np.array_equal(losses[1], losses[2])
    assert "token_embd.weight and 2 more: not in the importance matrix" in said


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("iq2_xs",), "only scalar codes"),
        (("q4_0", "--tensor", "attn_v"), "is not PATTERN=FORMAT"),
        (("q4_0", "--tensor", "*.weight=q8_0"), "write .* for any text"),
        (("q4_0", "--tensor", "attn_norm=q8_0"), "matches no matrix"),
        (("q4_0", "--order", "panel"), "row-major"),
        (("q4_0", "--imatrix", "m.gguf"), "is no importance matrix"),
        (("q4_0", "--imatrix", "cut"), "is cut short"),
        (("q4_0", "--imatrix", "narrow"), "has 256 values for"),
        (("q4_0", "--imatrix", "other"), "names no tensor"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(quantize, tmp_path, arguments, cause):
    (tmp_path / "cut").write_bytes(older_form(EXPERTS, IMPORTANCE)[:-1])
    (tmp_path / "narrow").write_bytes(older_form(EXPERTS, IMPORTANCE[0]))
    (tmp_path / "other").write_bytes(older_form("other.weight", IMPORTANCE))
    assert cause in quantize(*arguments, ok=False)


def test_a_tensor_that_cannot_be_read_or_held_is_named(quantize, tmp_path):
    values = np.ones((2000, 256), np.float32)
    values[1030, 7] = np.inf
    write_gguf(tmp_path / "m.gguf", None, **{"up.weight": values})
    assert "up.weight, counting from its row 1024: element (6, 7)" in quantize("q4_0", ok=False)
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    add_blocks(writer, "up.weight", (2, 32), 199, np.zeros(52, np.uint8))
    finish(writer)
    assert "--type 199=FORMAT" in quantize("q4_0", ok=False)
    assert "losses add up" in quantize("q4_0", "--type", "199=q6_0")


def test_the_model_is_not_overwritten(jitbench):
    jitbench("quantize", "m.gguf", "--format", "q4_0", "--out", "./m.gguf", ok=False)


@needs("/proc")
def test_memory_does_not_grow_with_the_model(tmp_path):
    def peak_megabytes(rows):
        zeros = np.zeros((rows, 4096), np.float32)
        write_gguf(tmp_path / "m.gguf", None, **{"a.weight": zeros, "a_norm.weight": zeros})
        program = os.environ.get("JITBENCH", ROOT / "build" / "jitbench")
        options = "quantize m.gguf --format f16 --threads 2 --out /dev/stdout"
        with subprocess.Popen(
            [program, *options.split()], cwd=tmp_path, stdout=subprocess.PIPE
        ) as child:
            # It is still running while its last megabyte is unread.
            child.stdout.read(rows * 4096 * 6 - 2**20)
            with open(f"/proc/{child.pid}/status") as status:
                peak = int(status.read().split("VmHWM:")[1].split()[0])
            child.stdout.read()
        return peak / 1024

    assert peak_megabytes(4096) < peak_megabytes(512) + 16
