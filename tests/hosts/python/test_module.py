"""The Python module, against gguf-py and NumPy."""

import copy
import gc
import pickle
import threading
import warnings
from pathlib import Path

import gguf
import numpy as np
import pytest
import quantjit
from gguf_files import finish, write_gguf

ROOT = Path(__file__).resolve().parents[3]
Q5_1 = gguf.GGMLQuantizationType.Q5_1
RNG = np.random.default_rng(1)
BLOCKS = gguf.quantize(RNG.standard_normal((3, 37, 96), np.float32), Q5_1)
VALUES = gguf.dequantize(BLOCKS, Q5_1)


@pytest.fixture
def path(tmp_path):
    return write_gguf(tmp_path / "modèle.gguf", Q5_1, matrix=BLOCKS[0], experts=BLOCKS)


@pytest.fixture
def w(path):
    return quantjit.load(path)["matrix"]


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def assert_product(y, x, values=VALUES[0], tolerance=1e-4):
    expected = np.asarray(x, np.float64) @ values.T
    assert y.dtype == np.float32 and y.shape == expected.shape
    np.testing.assert_allclose(y, expected, atol=tolerance)


def addresses_passed(monkeypatch):
    calls, run = [], quantjit.Context._run
    monkeypatch.setattr(
        quantjit.Context,
        "_run",
        lambda self, function, call: (calls.append(call.x), run(self, function, call)),
    )
    return calls


def test_the_version_is_the_packages():
    assert f'version = "{quantjit.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_a_model_is_a_mapping(path):
    model = quantjit.load(path)
    assert list(dict(model)) == ["matrix", "experts"] and "experts" in model
    assert repr(model["experts"]) == "<quantjit.Weights q5_1 (3, 37, 96) row-major>"
    assert model.get("absent") is None
    with pytest.raises(FileNotFoundError):
        quantjit.load(path.with_name("absent"))


def test_an_unusable_tensor_is_reported_and_blocks_no_other(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", None, counts=np.arange(4, dtype="i4"), bias=floats(3))
    with pytest.warns(RuntimeWarning, match="'counts': GGUF type 26 is I32"):
        model = quantjit.load(path)
    assert list(dict(model)) == ["bias"] and list(model.unusable) == ["counts"]
    with pytest.raises(quantjit.Error, match="type 26 is I32"):
        model["counts"]
    assert quantjit.load(path, {26: "f32"})["counts"].shape == (1, 4)


def test_a_weight_with_a_factor_names_a_fix_that_works(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_tensor("up.weight", BLOCKS, raw_dtype=Q5_1)
    writer.add_tensor("up.scale", np.array([2, 3, 4], np.float32))
    finish(writer)
    with pytest.warns(RuntimeWarning, match="'up.scale'. Ask for 'up.weight:stored'"):
        model = quantjit.load(tmp_path / "m.gguf")
    assert list(model) == ["up.scale"]
    x, factors = floats(96), quantjit.dequantize(model["up.scale"])[0]
    assert_product(x @ model["up.weight:stored"][1].T * factors[1], x, 3 * VALUES[1])


@pytest.mark.parametrize("alignment", [8, 32, 64, 4096])
@pytest.mark.parametrize("name", ["b", "b" * 20, "b" * 40])
def test_a_split_model_as_gguf_py_aligns_it(tmp_path, alignment, name):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama", split_max_tensors=1)
    writer.add_custom_alignment(alignment)
    for tensor, blocks in zip(("a", name), BLOCKS, strict=False):
        writer.add_tensor(tensor, blocks, raw_dtype=Q5_1)
    finish(writer)
    second = tmp_path / "m-00002-of-00002.gguf"
    assert np.array_equal(quantjit.dequantize(quantjit.load(second)[name]), VALUES[1])
    second.write_bytes(second.read_bytes()[: -alignment - 1])
    with pytest.raises(OSError, match="truncated"):
        quantjit.load(second)


def test_saved_panels_are_mapped_back(w, tmp_path):
    quantjit.prepack(w).data.tofile(tmp_path / "w.bin")
    data = np.memmap(tmp_path / "w.bin", mode="r")
    mapped = copy.deepcopy(quantjit.Weights(w.format, w.shape, data, order="panel"))
    x = floats(96)
    assert_product(x @ mapped.T, x)
    with pytest.raises(ValueError, match="check the format"):
        quantjit.Weights("q4_0", w.shape, data, order="panel")


@pytest.mark.parametrize(
    "x",
    [
        floats(96),
        floats(5, 96),
        floats(2, 3, 4, 96),
        floats(0, 96),
        floats(96, 7).T,
        floats(4, 96)[::-1],
        floats(4, 192)[:, ::2],
        np.broadcast_to(floats(96), (3, 96)),
        floats(2, 96).astype(np.float64),
        floats(2, 96).astype(np.float16),
        floats(2, 96).astype(">f4"),
        np.frombuffer(b"\0" + floats(96).tobytes(), np.float32, offset=1),
        floats(2, 96).tolist(),
    ],
)
def test_any_array_multiplies(w, x):
    assert_product(x @ w.T, x)


def test_arrays_pass_without_a_copy(w, monkeypatch):
    passed = addresses_passed(monkeypatch)
    x, out = floats(2, 5, 200)[..., 8:104], floats(2, 5, 37)
    assert quantjit.matmul_wt(x, w, out=out) is out
    assert passed == [x.ctypes.data]
    assert_product(out, x)


def test_tensors_pass_without_a_copy(w, monkeypatch):
    torch = pytest.importorskip("torch", reason="torch is not installed")
    passed = addresses_passed(monkeypatch)
    x = torch.from_numpy(floats(2, 5, 96))
    assert_product((x @ w.T).numpy(), x.numpy())
    assert passed == [x.data_ptr()]
    assert_product((x.bfloat16() @ w.T).numpy(), x.bfloat16().float().numpy())
    with pytest.raises(ValueError, match="float32"):
        quantjit.matmul_wt(x, w, out=torch.empty(2, 5, 37, dtype=torch.bfloat16))
    with pytest.raises(TypeError, match="no transpose"):
        x + w.T
    with pytest.raises(TypeError, match=r"x @ w\.T"):
        torch.nn.functional.linear(x, w)
    with pytest.raises(ValueError, match="constant result"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.jit.trace(lambda x: x @ w.T, x)
    with pytest.raises(ValueError, match="no_grad"):
        x.requires_grad_() @ w.T


def test_orders_modes_and_contexts(w):
    x = floats(13, 96)
    for order in ("panel", "input-major"):
        packed = quantjit.prepack(w, order)
        assert packed.order == order
        assert_product(
            quantjit.matmul_wt(x, packed, context=quantjit.Context(isa="scalar", threads=3)), x
        )
        assert_product(quantjit.matmul_wt(x, packed, act="i8"), x, tolerance=0.4)
        assert np.array_equal(quantjit.prepack(packed, "row-major").data, BLOCKS[0].ravel())
    with pytest.warns(RuntimeWarning, match="absent.toml"):
        quantjit.Context(profile="absent.toml")


def test_experts_and_rows_are_views_that_keep_their_bytes():
    experts = quantjit.Weights("Q5_1", (3, 37, 96), BLOCKS.copy(), order="row-major")
    rows, data = experts[-1][5:-2], quantjit.prepack(experts, "row-major").data
    del experts
    gc.collect()
    x = floats(96)
    assert_product(x @ rows.T, x, VALUES[2, 5:-2])
    assert np.array_equal(rows.data, BLOCKS[2, 5:-2].ravel())
    assert np.array_equal(data, BLOCKS.ravel()) and not data.flags.writeable


def test_gguf_py_decodes_what_a_custom_descriptor_quantized():
    custom = quantjit.Format.parse(quantjit.Format("q5_1").descriptor.replace('"q5_1"', '"mine"'))
    values = floats(2, 5, 64)
    w = quantjit.quantize(values, custom)
    decoded = gguf.dequantize(w.data.reshape(2, 5, -1), Q5_1)
    assert w.format.name == "mine" and "mine" not in quantjit.formats()
    assert w.format == quantjit.Format("q5_1") != quantjit.Format("q5_0")
    assert np.array_equal(quantjit.dequantize(w), decoded)
    assert np.abs(decoded - values).max() < 0.15


@pytest.mark.parametrize(
    "use",
    [
        "w.T @ x",
        "w.T + 1",
        "x * w.T",
        "w.T[0]",
        "w.T.T",
        "w.T.shape",
        "np.asarray(w.T)",
        "np.dot(x, w.T)",
        "list(w.T)",
        "len(w.T)",
        "w.T ** 2",
        "w.T > 0",
        "x.__imatmul__(w.T)",
        "quantjit.matmul_wt(x, w.T)",
    ],
)
def test_other_uses_of_the_transpose_are_explained(w, use):
    with pytest.raises((TypeError, AttributeError), match="no transpose"):
        eval(use, globals(), {"w": w, "x": floats(96)})


@pytest.mark.parametrize(
    ("use", "start"),
    [
        ("np.dot(x, w.T)", "in place of dot"),
        ("np.inner(x, w.T)", "in place of inner"),
        ("np.tensordot(x, w.T, 1)", "in place of tensordot"),
        ("np.einsum('i,io', x, w.T)", "in place of einsum"),
        ("np.linalg.multi_dot([x, w.T])", ""),
        ("x.dot(w.T)", ""),
        ("x @= w.T", "write `y = x @ w.T`"),
        ("np.matmul(x, w.T, out=x[:37])", "write `y = x @ w.T`"),
    ],
)
def test_other_products_name_the_call_to_use(w, use, start):
    with pytest.raises(TypeError, match=rf"^{start}.*quantjit\.matmul_wt\(x, w"):
        exec(use, globals(), {"w": w, "x": floats(96)})


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ("x @ w", r"x @ w\.T"),
        ("w @ x", r"x @ w\.T"),
        ("np.asarray(w)", "dequantize"),
        ("quantjit.Context(threads=-1)", "threads is -1"),
        ("quantjit.Format(2)", "a name is a str"),
        ("quantjit.Format('nf4.toml')", r"Format\.load"),
        ("x[:64] @ w.T", r"need \(\.\.\., 96\)"),
        ("(x * 1j) @ w.T", "real numbers"),
        ("quantjit.matmul_wt(x, w, act='int8')", "'f32', 'i8'"),
        ("quantjit.matmul_wt(x, w, out=x[:37])", "overlap"),
        ("quantjit.matmul_wt(x, w, out=[0.0] * 37)", "float32"),
        ("quantjit.Weights('q4_0', (2, 32), bytes(35), order='row-major')", "need 36 bytes"),
        ("quantjit.quantize(x, 'q4_0')", r"\(out, in\)"),
        ("quantjit.Format.parse('version = 2')", "version"),
        ("pickle.dumps(w)", "cannot be pickled"),
    ],
)
def test_mistakes_name_their_fix(w, use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eval(use, globals() | {"pickle": pickle}, {"w": w, "x": floats(96)})


def test_other_threads_run_during_a_product():
    w = quantjit.Weights("q8_0", (2048, 2048), bytes(2048 * 64 * 34), order="row-major")
    out = np.full((8, 2048), np.nan, np.float32)
    options = {"out": out, "context": quantjit.Context(isa="scalar", threads=1)}
    worker = threading.Thread(target=quantjit.matmul_wt, args=(floats(8, 2048), w), kwargs=options)
    worker.start()
    saw_it_unfinished = False
    while worker.is_alive():
        saw_it_unfinished |= out[0, 0] == 0 and np.isnan(out[-1, -1])
    assert saw_it_unfinished
