"""What only Windows asks of the wheel and of jitbench. It runs in a Windows Python."""

import locale
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import gguf
import numpy as np
import pytest
import quantjit
from gguf_files import finish

SCRIPTS = Path(sys.prefix) / "Scripts"
JITBENCH = os.environ["JITBENCH"]


def write_model(path, rows=16):
    writer = gguf.GGUFWriter(path, "llama")
    values = np.random.default_rng(1).normal(size=(rows, 1024)).astype(np.float32)
    writer.add_tensor("blk.0.ffn_up.weight", values)
    finish(writer)
    return values


@pytest.fixture
def far_folder(tmp_path):
    """Past MAX_PATH, and in no one code page."""
    assert locale.getencoding() != "cp65001"
    folder = tmp_path / "модели 模型 é" / ("x" * 120) / ("y" * 120)
    folder.mkdir(parents=True)
    return folder


@pytest.mark.parametrize("program", ["jitbench", "quantjit-run"])
def test_pips_launchers_pass_on_output_and_status(program):
    version = subprocess.run([SCRIPTS / program, "--version"], capture_output=True, check=True)
    assert version.stdout == f"{program} {quantjit.__version__}\n".encode()
    assert subprocess.run([SCRIPTS / program, "--no-such"], capture_output=True).returncode != 0


def test_the_module_takes_any_path(far_folder, monkeypatch):
    values = write_model(far_folder / "m.gguf")
    weights = quantjit.load(far_folder / "m.gguf")["blk.0.ffn_up.weight"]
    np.testing.assert_array_equal(quantjit.dequantize(weights), values)

    descriptor = quantjit.Format("q4_0").descriptor.replace('"q4_0"', '"mine"')
    (far_folder / "mine.toml").write_text(descriptor, encoding="utf-8")
    monkeypatch.setenv("QUANTJIT_FORMAT_PATH", f";{far_folder}")
    assert quantjit.Format("mine").name == "mine"


def test_jitbench_takes_any_path_and_prints_it_in_utf_8(far_folder):
    write_model(far_folder / "m.gguf")
    command = [JITBENCH, "quantize", far_folder / "m.gguf", "--format", "q8_0", "--out"]
    subprocess.run([*command, far_folder / "ü.gguf"], check=True)
    assert {path.name for path in far_folder.iterdir()} == {"m.gguf", "ü.gguf"}
    refusal = subprocess.run([*command, far_folder / "M.GGUF"], capture_output=True).stderr.decode()
    assert "is also the input" in refusal and "модели 模型" in refusal


def test_a_model_in_use_is_not_replaced(tmp_path):
    values = write_model(tmp_path / "m.gguf")
    write_model(tmp_path / "used.gguf")
    weights = quantjit.load(tmp_path / "used.gguf")["blk.0.ffn_up.weight"]
    command = [JITBENCH, "quantize", "m.gguf", "--format", "q8_0", "--out", "used.gguf"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert run.returncode == 1 and b"open or mapped" in run.stderr
    np.testing.assert_array_equal(quantjit.dequantize(weights), values)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_killed_writer_leaves_nothing(tmp_path):
    write_model(tmp_path / "m.gguf", rows=8192)
    command = [JITBENCH, "quantize", "m.gguf", "--format", "iq4_xs", "--threads", "1", "--out", "q"]
    with subprocess.Popen(command, cwd=tmp_path) as writer:
        while len(os.listdir(tmp_path)) == 1:
            assert writer.poll() is None
        time.sleep(0.05)  # the file is doomed just after it is made
        writer.send_signal(signal.SIGTERM)
    assert os.listdir(tmp_path) == ["m.gguf"]


def test_a_peer_built_by_msvc_is_timed_or_skipped_for_a_type_that_it_lacks():
    options = ["--format", "q4_0,iq4_ks", "--n", "256", "--k", "1024", "--m", "1", "--threads", "1"]
    command = [JITBENCH, "bench", *options, "--peer", os.environ["MSVC_GGML"]]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "ggml" in run.stdout and "skipping ggml for iq4_ks" in run.stderr


def test_a_process_ends_while_its_pool_is_awake():
    script = """if True:
        import numpy as np, quantjit
        context = quantjit.Context(threads=4)
        weights = quantjit.quantize(np.ones((4096, 256), np.float32), "q8_0", context=context)
    """
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
