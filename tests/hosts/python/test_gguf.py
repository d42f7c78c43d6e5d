"""Metadata, interleaved rows and the descriptors that a model carries."""

import json
import zlib
from pathlib import Path

import gguf
import numpy as np
import pytest
import quantjit
from gguf_files import FIRST_CARRIED_TYPE, FORMATS_KEY, add_blocks, finish

GOLDEN = Path(__file__).resolve().parents[2] / "data" / "golden" / "interleaved"
FORMS = json.loads((GOLDEN / "index.json").read_text())["forms"]
MINE = quantjit.Format.parse(
    quantjit.Format("q4_0").descriptor.replace("q - 8", "q - 7.5").replace('"q4_0"', '"mine"')
)
W = quantjit.quantize(np.random.default_rng(3).standard_normal((5, 64)), MINE)


def write(path, shape, type_id, blocks, **lists):
    writer = gguf.GGUFWriter(path, "llama")
    for key, items in lists.items():
        writer.add_array(key, items)
    add_blocks(writer, "w", shape, type_id, blocks)
    writer.add_tensor("bias", np.ones(3, np.float32))
    finish(writer)
    return path


def problem_of(path):
    with pytest.warns(RuntimeWarning):
        model = quantjit.load(path)
    assert list(model) == ["bias"]
    return model.unusable["w"]


def test_metadata_of_every_type_is_read(tmp_path):
    numbers = {"uint8": 200, "int8": -100, "uint16": 60000, "int16": -30000, "uint32": 2**32 - 1}
    numbers |= {"int32": -(2**31), "uint64": 2**64 - 1, "int64": -(2**63), "float32": 0.15625}
    numbers |= {"float64": 0.1, "bool": True, "string": "naïve\0text"}
    lists = {"words": ["a", "", "日本"], "ids": [3, -1], "nested": [[1, 2], [3]]}
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    for kind, value in numbers.items():
        getattr(writer, f"add_{kind}")(kind, value)
    for key, items in lists.items():
        writer.add_array(key, items)
    finish(writer)
    metadata = quantjit.load(tmp_path / "m.gguf").metadata
    assert dict(metadata) == {"general.architecture": "llama", **numbers, **lists}
    assert metadata["bool"] is True and metadata.get("absent") is None


@pytest.mark.parametrize("name", FORMS)
def test_interleaved_rows_decode_as_in_ik_llama_cpp(name, tmp_path):
    form = FORMS[name]
    blocks = np.fromfile(GOLDEN / f"{name}.blocks", np.uint8)
    for shape in ((form["rows"], form["cols"]), (2, form["rows"] // 2, form["cols"])):
        w = quantjit.load(write(tmp_path / f"{len(shape)}.gguf", shape, form["type_id"], blocks))
        assert w["w"].shape == shape
        assert zlib.crc32((quantjit.dequantize(w["w"]) + 0).tobytes()) == form["crc32"]


def test_choosing_the_plain_format_still_restores_the_rows(tmp_path):
    path = write(tmp_path / "m.gguf", (8, 512), 212, np.fromfile(GOLDEN / "q4_k_r4.blocks", "u1"))
    assert np.array_equal(
        quantjit.load(path, {212: "q4_k"})["w"].data, quantjit.load(path)["w"].data
    )


def test_a_part_of_a_group_of_rows_is_refused(tmp_path):
    path = write(tmp_path / "m.gguf", (6, 256), 212, np.zeros(6 * 144, np.uint8))
    assert "stores 4 rows together" in problem_of(path)


def test_a_model_needs_nothing_but_its_own_descriptors(tmp_path):
    carried = {FORMATS_KEY: ["never read", MINE.descriptor]}
    w = quantjit.load(
        write(tmp_path / "m.gguf", W.shape, FIRST_CARRIED_TYPE + 1, W.data, **carried)
    )
    assert w["w"].format == MINE
    assert np.array_equal(quantjit.dequantize(w["w"]), quantjit.dequantize(W))


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({}, "which the metadata lacks"),
        ({FORMATS_KEY: [7]}, "which the metadata lacks"),
        ({"quantjit.formats.v2": [MINE.descriptor]}, "upgrade quantjit"),
        ({FORMATS_KEY: ["/etc/hostname"]}, f"{FORMATS_KEY}[0]"),
        ({FORMATS_KEY: [MINE.descriptor] * 17}, "the limit is 16"),
        ({FORMATS_KEY: [MINE.descriptor + "#" * 2**23]}, "bytes"),
        ({FORMATS_KEY: [quantjit.Format("q8_0").descriptor]}, "does not fit"),
    ],
)
def test_a_bad_descriptor_concerns_only_its_tensors(lists, cause, tmp_path):
    assert cause in problem_of(
        write(tmp_path / "m.gguf", W.shape, FIRST_CARRIED_TYPE, W.data, **lists)
    )


@pytest.mark.parametrize("name", ["q4_0", "q4_k", "iq4_xs", "iq4_k", "q3_k", "tq4_1s"])
def test_importance_moves_the_error_to_inputs_that_matter_less(name):
    rng = np.random.default_rng(5)
    values = rng.standard_normal((2, 16, 256), np.float32)
    importance = np.exp(2 * rng.standard_normal((2, 256)))

    def loss(given):
        decoded = quantjit.dequantize(quantjit.quantize(values, name, importance=given))
        return ((decoded - values) ** 2 * importance[:, None]).sum(axis=(1, 2))

    # A rotation mixes all inputs of a block, so that none can be favoured.
    assert (loss(importance) < (1.02 if name == "tq4_1s" else 0.85) * loss(None)).all()
    assert np.array_equal(loss(np.zeros(256)), loss(None))


@pytest.mark.parametrize("name", ["q4_k", "q5_k", "iq4_xs", "q6_k", "q4_1"])
def test_a_few_inputs_may_matter_far_more_than_all_others(name):
    values = np.random.default_rng(7).standard_normal((64, 256), np.float32)
    importance = np.where(np.arange(256) % 100 == 3, 1e5, 1)
    plain, weighed = (
        (quantjit.dequantize(quantjit.quantize(values, name, importance=given)) - values) ** 2
        for given in (None, importance)
    )
    assert weighed[:, 3::100].mean() < 0.1 * plain.mean() and weighed.mean() < 3 * plain.mean()


@pytest.mark.parametrize("importance", [np.ones(31), -np.ones(32), np.full(32, np.nan)])
def test_bad_importance_is_refused(importance):
    with pytest.raises(ValueError, match="importance"):
        quantjit.quantize(np.ones((2, 32)), "q4_0", importance=importance)


@pytest.mark.parametrize("name", ["q4_k", "iq4_k"])
def test_large_values_can_be_favoured(name):
    values = np.random.default_rng(6).standard_normal((16, 256), np.float32)

    def loss(favour_large):
        decoded = quantjit.dequantize(quantjit.quantize(values, name, favour_large=favour_large))
        return np.mean((decoded - values)[abs(values) > 2] ** 2)

    assert loss(True) < 0.8 * loss(False)
