import threading
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
import quantjit
from gguf_files import write_gguf
from quantjit import _c, _convert

VALUES = np.random.default_rng(1).standard_normal((40, 256), np.float32)
NAMES = ("token_embd.weight", "blk.0.attn_q.weight", "blk.0.attn_k.weight")


@pytest.fixture
def source(tmp_path):
    return write_gguf(tmp_path / "m.gguf", None, **dict.fromkeys(NAMES, VALUES))


def test_a_model_is_written_as_planned(source, tmp_path):
    options = {"formats": {"attn_k": "keep"}}
    plan = quantjit.convert(source, None, "q4_0", **options)
    assert [tensor.format.name for tensor in plan.tensors] == ["q6_k", "q4_0", "f32"]
    assert "token_embd.weight" in plan.choices[0] and "q6_k" in str(plan)
    assert list(tmp_path.iterdir()) == [source]

    quantjit.convert(source, tmp_path / "q.gguf", "q4_0", **options)
    assert (tmp_path / "q.gguf").stat().st_size == plan.size
    for tensor in gguf.GGUFReader(tmp_path / "q.gguf").tensors:
        assert np.std(gguf.dequantize(tensor.data, tensor.tensor_type) - VALUES) < 0.09


def test_a_convolution_stays_but_its_projections_do_not(tmp_path):
    names = [f"blk.0.shortconv.{part}.weight" for part in ("in_proj", "conv", "out_proj")]
    source = write_gguf(tmp_path / "m.gguf", None, **dict.fromkeys(names, VALUES))
    plan = quantjit.convert(source, None, "q4_0", pure=True)
    assert [tensor.format.name for tensor in plan.tensors] == ["q4_0", "f32", "q4_0"]


def test_a_failure_loses_nothing(source, tmp_path):
    with pytest.raises(ValueError, match="is an input"):
        quantjit.convert(source, source, "q4_0")
    write_gguf(source, None, **{NAMES[1]: VALUES * np.inf})
    (tmp_path / "q.gguf").write_text("earlier")
    with pytest.raises(ValueError, match="only finite values"):
        quantjit.convert(source, tmp_path / "q.gguf", quantjit.Format("q4_0"), pure=True)
    assert (tmp_path / "q.gguf").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_a_file_is_replaced_with_its_permissions(source, tmp_path):
    out = tmp_path / "q.gguf"
    out.touch(0o600)
    mode = out.stat().st_mode
    assert quantjit.convert(source, out, "q4_0").size == out.stat().st_size
    assert out.stat().st_mode == mode
    with pytest.raises(OSError, match="cannot write"):
        quantjit.convert(source, tmp_path / "missing" / "q.gguf", "q4_0")


def test_an_interrupt_ends_the_work_and_loses_nothing(source, tmp_path, monkeypatch):
    events, call = [], _c.call

    def interrupt(*_):
        raise KeyboardInterrupt

    def call_once_interrupted(name, *arguments):
        if name == "qj_plan_save":
            events[0].wait()
        call(name, *arguments)

    def new_event():
        events.append(threading.Event())
        return events[-1]

    monkeypatch.setattr(_convert, "threading", SimpleNamespace(Event=new_event))
    monkeypatch.setattr(_convert.futures, "wait", interrupt)
    monkeypatch.setattr(_c, "call", call_once_interrupted)
    (tmp_path / "q.gguf").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        quantjit.convert(source, tmp_path / "q.gguf", "q4_0")
    assert (tmp_path / "q.gguf").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2
