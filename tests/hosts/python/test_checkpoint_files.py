"""Which files a checkpoint reads, and what it says of those that are unsound."""

import json
import math
import struct

import numpy as np
import pytest
import quantjit
from safetensors.numpy import save_file


def save(path, **values):
    save_file({name: np.full((1, 4), value, np.float32) for name, value in values.items()}, path)


def save_index(path, **shards):
    path.write_text(json.dumps({"weight_map": shards}))


def read(path):
    return {name: quantjit.dequantize(w)[0, 0] for name, w in quantjit.load(path).items()}


def entry(name, first, last, shape=None, dtype="F32"):
    shape = [(last - first) // 4] if shape is None else shape
    fields = {"dtype": dtype, "shape": shape, "data_offsets": [first, last]}
    return f'"{name}": {json.dumps(fields)}'


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([entry("a", 0, 12)], "is truncated"),
        ([entry("a", 0, 8, [3])], "do not match"),
        ([entry("a", 0, 8, [-1])], "is no list"),
        ([entry("a", 0, 8, dtype="F3")], "unknown dtype 'F3'"),
        ([entry("a", 0, 4)], "4 bytes longer than its header says"),
        ([entry("a", 4, 8)], "4 bytes before 'a' belong to no array"),
        ([entry("a", 0, 8), entry("b", 4, 8)], "'b' overlaps"),
        ([entry("a", 0, 8), entry("b", 0, 8)], "overlaps"),
        ([entry("a", 0, 8, dtype="I32"), entry("a", 0, 8)], "a name twice"),
        (['"a": ' + "[" * 10**5], "past a limit"),
        (['"a"'], "is damaged"),
    ],
    ids=range(11),
)
def test_a_damaged_file_is_named_for_what_it_is(tmp_path, entries, cause):
    header = ("{" + ", ".join(entries) + "}").encode()
    path = tmp_path / "model.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header + bytes(8))
    with pytest.raises(quantjit.Error, match=cause):
        quantjit.load(path)


def test_the_named_file_is_read_and_no_other(tmp_path):
    save(tmp_path / "model-1-of-1.safetensors", w=1)
    save_index(tmp_path / "model.safetensors.index.json", w="model-1-of-1.safetensors")
    for name in ("model", "finetuned", "best-of-4"):
        save(tmp_path / f"{name}.safetensors", w=len(name))
        assert read(tmp_path / f"{name}.safetensors") == {"w": len(name)}
    first, second = (f"tuned-0000{i}-of-00002.safetensors" for i in (1, 2))
    save(tmp_path / first, w=2)
    save(tmp_path / second, v=3)
    with pytest.raises(OSError, match="no index lists it"):
        read(tmp_path / first)
    save_index(tmp_path / "tuned.safetensors.index.json", w=first, v=second)
    assert read(tmp_path / first) == {"w": 2, "v": 3}


@pytest.mark.parametrize(
    ("shards", "cause"),
    [
        ({"a": "1", "b": "2", "c": "2", "d": "2"}, "'2' lacks 'd'"),
        ({"a": "1", "b": "1", "c": "2"}, "'1' lacks 'b'"),
        ({"a": "1", "b": "2"}, "does not list 'c'"),
    ],
)
def test_an_index_must_agree_with_its_shards(tmp_path, shards, cause):
    save(tmp_path / "1", a=1)
    save(tmp_path / "2", b=2, c=3)
    save_index(tmp_path / "model.safetensors.index.json", **shards)
    with pytest.raises(OSError, match=f"disagrees with its shards: .*{cause}"):
        read(tmp_path)


def test_a_config_opens_as_python_writes_it_and_by_its_name(tmp_path, monkeypatch):
    save(tmp_path / "model.safetensors", w=1)
    limits = [0.0, math.inf, -math.inf, math.nan, 'a " NaN \\']
    (tmp_path / "config.json").write_text(json.dumps({"time_step_limit": limits}))
    monkeypatch.chdir(tmp_path)
    assert read(tmp_path) == read(tmp_path / "config.json") == read("config.json") == {"w": 1}
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(OSError, match="is no index of shards"):
        read("tokenizer.json")


@pytest.mark.parametrize(
    ("text", "is_cut"),
    [("", True), ('{"a": "b', True), ('{"a": 1,}', False), ("[]", False), ("[" * 99, False)],
)
def test_only_a_config_that_is_cut_short_is_to_be_downloaded_again(tmp_path, text, is_cut):
    save(tmp_path / "model.safetensors", w=1)
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(OSError, match="config.json") as error:
        read(tmp_path)
    assert ("download it" in str(error.value).lower()) == is_cut
