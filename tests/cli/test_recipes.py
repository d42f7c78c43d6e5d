"""The default recipe of jitbench quantize, and tensors' factors, read back by gguf-py."""

import os
import re
import subprocess

import gguf
import numpy as np
import pytest
from conftest import ROOT
from gguf_files import write_gguf
from systems import needs

RNG = np.random.default_rng(3)
LAYER = {"attn_q": 64, "attn_k": 16, "attn_v": 16, "ffn_up": 128, "ffn_down": 128}


def small(*shape, deviation=0.003):
    return deviation * RNG.standard_normal(shape, np.float32)


TIED = {"token_embd.weight": small(96, 256)} | {
    f"blk.{layer}.{name}.weight": small(rows, 256)
    for layer in range(4)
    for name, rows in LAYER.items()
}


@pytest.fixture
def quantized(jitbench, tmp_path):
    def quantized(tensors, format, *options):
        write_gguf(tmp_path / "m.gguf", None, **tensors)
        said = jitbench("quantize", "m.gguf", "--format", format, *options, "--out", "q.gguf")
        return kinds_in(tmp_path / "q.gguf"), said.stderr

    return quantized


def kinds_in(path):
    return {t.name: t.tensor_type.name for t in gguf.GGUFReader(path).tensors}


def errors_of(jitbench, tmp_path, tensors):
    """After a conversion back to floats, which takes the factors in."""
    jitbench("quantize", "q.gguf", "--format", "f32", "--out", "back.gguf")
    back = {t.name: t.data for t in gguf.GGUFReader(tmp_path / "back.gguf").tensors}
    assert back.keys() == tensors.keys()
    return {
        name: np.max(np.std(back[name] - w, axis=(-2, -1)) / np.std(w, axis=(-2, -1)))
        for name, w in tensors.items()
    }


def test_sensitive_matrices_get_more_bits_and_it_says_so(quantized):
    kinds, said = quantized(TIED, "q4_0")
    assert kinds["token_embd.weight"] == "Q6_K" and "token_embd.weight: q6_k, since" in said
    assert kinds["blk.0.attn_v.weight"] in ("Q5_K", "Q6_K", "Q8_0") and "sensitive" in said
    assert kinds["blk.3.attn_q.weight"] == kinds["blk.2.ffn_up.weight"] == "Q4_0"

    kinds, _ = quantized(TIED | {"output.weight": small(96, 256)}, "q4_0")
    assert (kinds["token_embd.weight"], kinds["output.weight"]) == ("Q4_0", "Q6_K")
    assert set(quantized(TIED, "q4_0", "--pure")[0].values()) == {"Q4_0"}
    assert quantized(TIED, "q4_0", "--tensor", "embd=q3_k")[0]["token_embd.weight"] == "Q3_K"


def test_a_descriptor_of_ones_own_gets_the_same_care(jitbench, tmp_path):
    mine = (ROOT / "formats" / "builtin" / "q4_0.toml").read_text().replace("q - 8", "q - 7.5")
    (tmp_path / "mine.toml").write_text(mine)
    write_gguf(tmp_path / "m.gguf", None, **TIED)
    table = jitbench("quantize", "m.gguf", "--format", "mine.toml", "--dry-run").stdout
    assert re.search(r"token_embd.weight +q6_k", table)


def test_mixes_have_the_names_that_people_know(quantized, tmp_path):
    sizes = {}
    for name in ("q4_k_s", "Q4_K_M", "q4_k", "q4_k_l"):
        quantized(TIED, name)
        sizes[name] = (tmp_path / "q.gguf").stat().st_size
        if name == "Q4_K_M":
            file_type = gguf.GGUFReader(tmp_path / "q.gguf").fields["general.file_type"].contents()
            assert file_type == gguf.LlamaFileType.MOSTLY_Q4_K_M
    assert sizes["q4_k_s"] < sizes["Q4_K_M"] == sizes["q4_k"] < sizes["q4_k_l"]
    experts = {"blk.0.ffn_up_exps.weight": small(2, 4, 64), "blk.0.attn_q.weight": small(4, 64)}
    assert list(quantized(experts, "mxfp4_moe")[0].values()) == ["MXFP4", "Q8_0"]


@pytest.mark.parametrize("format", ["q4_k_m", "nvfp4"])
def test_a_dry_run_writes_nothing_and_tells_the_truth(jitbench, tmp_path, format):
    write_gguf(tmp_path / "m.gguf", None, **TIED)
    arguments = ("quantize", "m.gguf", "--format", format, "--out", "q.gguf")
    table = jitbench(*arguments, "--dry-run").stdout
    assert not (tmp_path / "q.gguf").exists()
    jitbench(*arguments)
    assert f" {(tmp_path / 'q.gguf').stat().st_size} bytes" in table
    kinds = kinds_in(tmp_path / "q.gguf")
    listed = dict(re.findall(r"(\S+\.weight) +(\w+)", table))
    assert listed == {name: kinds[name].lower() for name in TIED}


@pytest.mark.parametrize(("format", "bound"), [("f8_e4m3", 0.028), ("nvfp4", 0.092)])
def test_small_weights_get_a_factor(jitbench, tmp_path, format, bound):
    tensors = {
        "token_embd.weight": small(64, 256),
        "blk.0.ffn_up.weight": small(64, 256),
        "blk.0.attn_q.weight": small(64, 256, deviation=3000),
        "blk.0.ffn_up_exps.weight": np.stack([small(32, 256, deviation=d) for d in (1e-5, 1)]),
    }
    write_gguf(tmp_path / "m.gguf", None, **tensors)
    jitbench("quantize", "m.gguf", "--format", format, "--out", "q.gguf")
    stored = (tmp_path / "q.gguf").read_bytes()
    assert re.search(rb"blk\.0\.\w+\.scale", stored) and b"token_embd.scale" not in stored
    assert max(errors_of(jitbench, tmp_path, tensors).values()) < bound


def test_a_factor_is_what_gguf_py_multiplies_by(quantized, tmp_path):
    values = small(64, 256)
    quantized({"blk.0.ffn_up.weight": values}, "nvfp4", "--pure")
    blocks, factor = gguf.GGUFReader(tmp_path / "q.gguf").tensors
    decoded = gguf.dequantize(blocks.data, blocks.tensor_type) * factor.data
    assert factor.name == "blk.0.ffn_up.scale" and np.std(decoded - values) < 0.092 * 0.003


def test_no_factor_is_written_that_llama_cpp_would_pass_over(quantized):
    names = ("attn_kv_a_mqa", "attn_q", "ffn_up")
    latent = {f"blk.0.{name}.weight": small(8, 256) for name in names}
    kinds, said = quantized(latent, "nvfp4")
    assert kinds.keys() == latent.keys() and "NVFP4" not in kinds.values()
    assert "needs a factor" in said
    kinds, said = quantized(latent, "nvfp4", "--pure")
    assert kinds.keys() == latent.keys() and "would apply no factor" in said


def test_a_checkpoint_is_named_as_what_it_is(jitbench, tmp_path):
    (tmp_path / "folder").mkdir()
    said = jitbench("quantize", "folder", "--format", "q4_0", "--out", "q.gguf", ok=False).stderr
    assert "convert_hf_to_gguf.py" in said


@needs("ulimit")
def test_it_goes_on_with_the_threads_that_fit(jitbench, tmp_path):
    write_gguf(tmp_path / "m.gguf", None, **{"blk.0.ffn_up.weight": small(2048, 256)})
    jitbench("quantize", "m.gguf", "--format", "q4_0", "--out", "free.gguf")
    limited = (
        'ulimit -s 8192 -v 50000; exec "$0" quantize m.gguf --format q4_0 --threads 8 --out q.gguf'
    )
    program = os.environ.get("JITBENCH", ROOT / "build" / "jitbench")
    done = subprocess.run(["bash", "-c", limited, program], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"the system refused" in done.stderr
    assert (tmp_path / "q.gguf").read_bytes() == (tmp_path / "free.gguf").read_bytes()


def test_the_output_is_closest_where_its_norm_is_large(quantized, tmp_path):
    norm = np.where(np.arange(256) % 16 == 3, 20, 1).astype(np.float32)
    values = small(64, 256)
    quantized({"output.weight": values, "output_norm.weight": norm}, "q4_0", "--pure")
    output = gguf.GGUFReader(tmp_path / "q.gguf").tensors[0]
    errors = gguf.dequantize(output.data, output.tensor_type) - values
    assert errors[:, norm > 1].std() < 0.6 * errors[:, norm == 1].std()
