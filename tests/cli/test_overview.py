"""jitbench without a command. No test asserts a speed, only that the figures agree."""

import json
import re
import shutil

import gguf
import numpy as np
import pytest
from gguf_files import add_blocks, finish


def table_of(text):
    """The cells of each row, by format."""
    rows = [re.split(r"  +", line) for line in text.split("\n\n")[1].splitlines()[1:]]
    return {row[0]: row[1:] for row in rows}


@pytest.fixture
def model(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    for name, type_id, row_bytes in (("up", 12, 144), ("down", 14, 210), ("foreign", 133, 208)):
        add_blocks(writer, name, (256, 256), type_id, np.zeros(256 * row_bytes, np.uint8))
    writer.add_tensor("halves", np.ones((256, 256), np.float16))
    writer.add_tensor("router", np.ones((64, 256), np.float32))
    finish(writer)
    return "m.gguf"


def test_the_first_run_fits_a_screen(jitbench):
    text = jitbench().stdout
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 120
    for answer in ("CPU: ", "Checks against the interpreter: ok", "of limit", "q4_k", "Next: "):
        assert answer in text


def test_a_model_is_timed_as_the_plug_in_would_run_it_and_adds_up(jitbench, model):
    text = jitbench(model, "--details", "--threads", 1, QUANTJIT_ACT="i8").stdout
    table = table_of(text)
    assert {name: row[1] for name, row in table.items()} == {
        "q4_k": "prepacked",
        "q6_0": "prepacked",
        "q6_k": "prepacked",
        "f16": "in place",
        "f32": "left to ggml",
    }
    assert table["f32"][2:] == ["ggml", "ggml"]
    assert table["f16"][2] == "ggml"
    assert "q6_k.panel." in text
    assert "q6_k.row-major." not in text

    read, integers, floats = map(
        float, re.search(r"reads (\S+) .* (\d+) GOP/s .* (\d+) of floats", text).groups()
    )
    assert abs(sum(int(row[0][:-1]) for row in table.values()) - 100) <= 2
    for speed, share, limit in (
        (*table["q4_k"][2:4], read),
        (*table["q4_k"][4:6], integers),
        (*table["f16"][3:5], floats),
    ):
        share = int(share.split("%")[0])
        assert share <= 100
        assert abs(float(speed) - share * limit / 100) <= 1 + limit / 100
    tokens, gigabytes = map(float, re.search(r"up to (\S+) .* at (\S+) GB each", text).groups())
    assert gigabytes == pytest.approx(256 * (144 + 210 + 208 + 512 + 256) / 1e9, rel=0.01)
    assert tokens * gigabytes <= 1.01 * read + 0.05


def test_the_plug_ins_variables_count(jitbench, model):
    text = jitbench(model, "--threads", 1, QUANTJIT_PREPACK="1").stdout
    assert table_of(text)["q6_k"][1] == table_of(text)["f16"][1] == "prepacked"
    assert ".panel." not in text
    table = table_of(jitbench(model, "--threads", 1, QUANTJIT_PREPACK="0").stdout)
    assert table["q6_k"][1] == table["q4_k"][1] == "in place"


@pytest.mark.parametrize(
    ("architecture", "keys", "tensor", "kind"),
    [
        ("llama", {"general.type": "adapter"}, "up.weight.lora_a", "an adapter"),
        ("", {"general.type": "imatrix"}, "up.weight.in_sum2", "an importance matrix"),
        ("clip", {}, "mm.0.weight", "a multimodal projector"),
        ("controlvector", {}, "direction.1", "a control vector"),
        ("llama", {"tokenizer.ggml.model": "gpt2"}, None, "a vocabulary"),
    ],
)
def test_what_is_no_model_is_named(jitbench, tmp_path, architecture, keys, tensor, kind):
    writer = gguf.GGUFWriter(tmp_path / "f.gguf", architecture)
    for key, value in keys.items():
        writer.add_string(key, value)
    if tensor:
        writer.add_tensor(tensor, np.ones((8, 32), np.float32))
    finish(writer)
    result = jitbench("f.gguf", ok=False)
    assert f"is no model, but {kind}" in result.stderr
    assert "Next: " not in result.stdout


def test_a_checkpoints_floats_are_left_to_torch(jitbench, golden, tmp_path):
    folder = shutil.copytree(golden / "checkpoints" / "awq", tmp_path / "awq")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"limit": float("inf")}))
    text = jitbench(folder / "config.json", "--threads", 1).stdout
    assert [row[1] for row in table_of(text).values()] == ["prepacked", "left to torch"]
    assert f'from_pretrained("{folder.as_posix()}")' in text
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    assert "is no model, but an adapter" in jitbench(folder, ok=False).stderr
