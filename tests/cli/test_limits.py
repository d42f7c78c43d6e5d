"""Input past a limit is refused by name, within 100 MB of memory."""

import json
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT

Q4_0 = (ROOT / "formats" / "builtin" / "q4_0.toml").read_text()
LONG_NAME = "t" * 300_000
ZEROS = "[" + "0," * 65536 + "]"
MOST_TENSORS = 32768


def lines(pattern, count=25_000):
    return "".join(pattern.replace("N", f"{index:x}") + "\n" for index in range(count))


def gguf(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


def records(count):
    """Of unknown types, with the longest names. The last repeats the first's."""
    return b"".join(
        struct.pack("<Q256sIQIQ", 256, b"%0256d" % (index % (count - 1)), 1, 32, 1000 + index, 0)
        for index in range(count)
    )


def list_key(item_type, count):
    return struct.pack("<Q1sIIQ", 1, b"k", 9, item_type, count)


DESCRIPTORS = {
    "size": (Q4_0 + "\n" * (1 << 20), "at most 1048576 bytes"),
    "dots": ("a." * 100_000 + "a = 1", ":1: a key or a value nests over 16"),
    "hidden dots": ('a = {b = """\n""", ' + "c." * 400_000 + "c = 1}", ":2: a key or a value"),
    "brackets": ("a = " + "[" * 100_000, "nests over 16"),
    "dotted keys": (lines("N" + ".a" * 15 + "=1"), "over 32768 keys"),
    "headers": (lines("[N" + ".a" * 15 + "]"), "over 32768 keys"),
    "lists of tables": (lines("[[N]]\n[[N]]"), "over 32768 keys"),
    "values": ("a = [" + "{}," * 340_000 + "]", "'version' is missing"),
    "expression": (Q4_0.replace("d * ", "(" * 600), "the limit is 512"),
    "block": (Q4_0.replace("= 18", "= 1000000000"), "from 1 to 1024"),
    "entries": (Q4_0.replace("[[16, 8], [2, 4]]", "[[4096, 0], [4096, 0]]"), "over 4096 entries"),
    "table": (Q4_0 + "q.table = [" + "[0,0]," * 65536 + "]", "over 65536 values"),
    "long key": (f'{Q4_0}q.table = "{LONG_NAME}"\n[table]\n{LONG_NAME} = {ZEROS}', "65536 rows"),
}
MODELS = {
    "tensors": (gguf(MOST_TENSORS + 1, 0), "the limit is 32768"),
    "keys": (gguf(0, 1 << 40), "the limit is 65536"),
    "strings": (gguf(0, 1, list_key(8, 1 << 40)), "the limit is 8388608"),
    "nesting": (gguf(0, 1, list_key(9, 1) + struct.pack("<IQ", 9, 1) * 9999), "nest over 8"),
    "name": (gguf(1, 0, struct.pack("<Q", 1 << 40)), "the limit is 256"),
    "most tensors": (gguf(MOST_TENSORS, 0, records(MOST_TENSORS) + bytes(64)), "two tensors"),
}


def limit_memory():
    import resource  # Windows lacks it

    resource.setrlimit(resource.RLIMIT_DATA, (10**8, 10**8))


@pytest.fixture
def complaint(jitbench, tmp_path):
    """What a failing command says, if it can allocate no more than 100 MB."""
    program = jitbench("--version").args[0]

    def run(*arguments, **variables):
        result = subprocess.run(
            [program, *arguments],
            cwd=tmp_path,
            env=variables,
            preexec_fn=None if sys.platform == "win32" else limit_memory,
            capture_output=True,
            text=True,
            check=False,
        )
        assert result.returncode == 1
        return result.stderr

    return run


@pytest.mark.parametrize("case", DESCRIPTORS)
def test_descriptors(complaint, tmp_path, case):
    text, message = DESCRIPTORS[case]
    (tmp_path / "f.toml").write_text(text)
    assert message in complaint("formats", "f.toml")


@pytest.mark.parametrize("case", MODELS)
def test_models(complaint, tmp_path, case):
    content, message = MODELS[case]
    (tmp_path / "m.gguf").write_bytes(content)
    assert message in complaint("verify", "m.gguf")


@pytest.mark.parametrize(
    ("ignored", "message"),
    [
        (
            [f"model.layers.{index}.mlp.experts.{index}.gate_up_proj" for index in range(130_000)],
            "has no tensor 'x'",
        ),
        (["a"] * 500_000, "limit of 262144 values"),
    ],
    ids=["long", "too long"],
)
def test_a_config_whose_groups_share_a_long_list(complaint, golden, tmp_path, ignored, message):
    folder = shutil.copytree(golden / "checkpoints" / "w4a16", tmp_path / "m")
    config = json.loads((folder / "config.json").read_text())
    section = config["quantization_config"]
    groups = dict.fromkeys(range(64), section["config_groups"]["group_0"])
    section.update(ignore=ignored, config_groups=groups)
    (folder / "config.json").write_text(json.dumps(config))
    assert message in complaint("dequant", "m", "--tensor", "x", "--out", "w.npy")


def test_a_profile(complaint, tmp_path):
    (tmp_path / "p.toml").write_text(f"version = 1\ncpu.{LONG_NAME} = {ZEROS}")
    said = complaint("matmul", "w", "--x", "x", "--out", "y", QUANTJIT_PROFILE="p.toml")
    assert "must have 1 to 4096 items" in said


def test_an_array(complaint, tmp_path):
    with (tmp_path / "w.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 30, 1 << 30)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "0 bytes follow" in complaint("quantize", "w.npy", "--format", "q4_0", "--out", "w")
