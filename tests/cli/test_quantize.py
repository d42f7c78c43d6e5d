import re

import numpy as np
import pytest

N, K = 19, 512


@pytest.fixture
def weights(tmp_path):
    values = np.random.default_rng(1).standard_normal((N, K), dtype=np.float32)
    np.save(tmp_path / "w.npy", values)
    return values


@pytest.mark.parametrize("order", [None, "row-major", "input-major", "panel"])
def test_reports_the_error_of_what_it_wrote(jitbench, tmp_path, weights, order):
    chosen = ["--order", order] if order else []
    result = jitbench("quantize", "w.npy", "--format", "q4_k", "--out", "w.bin", *chosen)
    order = order or "row-major"
    assert result.stdout == ""
    assert f"shape ({N}, {K}) in {order} order" in result.stderr

    layout = ["--n", N, "--k", K, "--order", order]
    jitbench("dequant", "w.bin", "--format", "q4_k", *layout, "--out", "back.npy")
    rmse = np.sqrt(np.mean((np.load(tmp_path / "back.npy") - weights) ** 2))
    assert rmse < 0.08
    assert float(re.search(r"RMSE (\S+),", result.stderr)[1]) == pytest.approx(rmse, rel=1e-3)


@pytest.mark.parametrize("shape", [(K,), (3, 5, K)])
def test_a_row_and_experts_are_quantized_row_by_row(jitbench, tmp_path, shape):
    values = np.random.default_rng(2).standard_normal(shape)
    np.save(tmp_path / "w.npy", values)
    jitbench("quantize", "w.npy", "--format", "F32", "--order", "Row-Major", "--out", "w.bin")
    assert (tmp_path / "w.bin").read_bytes() == values.astype(np.float32).tobytes()


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (bytes(8) + b'{"w', "safetensors"),
    ],
)
def test_other_files_are_named_for_what_they_are(jitbench, tmp_path, content, kind):
    (tmp_path / "w.npy").write_bytes(content)
    assert kind in jitbench("quantize", "w.npy", "--format", "f16", "--out", "w", ok=False).stderr


def test_f16_rounds_as_numpy_does(jitbench, tmp_path):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (halves[:-1] + halves[1:]) / 2
    values = np.stack([halves[:-1], ties, np.nextafter(ties, np.float32(0))])
    values = np.concatenate([values, -values])
    np.save(tmp_path / "w.npy", values)
    jitbench("quantize", "w.npy", "--format", "f16", "--out", "w.bin")
    assert (tmp_path / "w.bin").read_bytes() == values.astype(np.float16).tobytes()


@pytest.mark.parametrize(
    ("values", "format", "message"),
    [
        (np.zeros(()), "q4_0", "has shape ()"),
        (np.zeros((0, K)), "q4_0", f"has shape (0, {K})"),
        (np.zeros((K, N)), "q4_0", "multiple of 32"),
        (np.zeros((N, K)), "iq2_xs", "vector"),
        (np.array([[0, 0], [np.nan, 0]]), "f16", "element (1, 0) is nan"),
        (np.array([[0, 1e5], [0, 0]]), "f16", "element (0, 1) is 100000"),
    ],
)
def test_a_failure_keeps_the_old_output(jitbench, tmp_path, values, format, message):
    np.save(tmp_path / "w.npy", values)
    (tmp_path / "w.bin").write_text("old")
    result = jitbench("quantize", "w.npy", "--format", format, "--out", "w.bin", ok=False)
    assert message in result.stderr
    assert (tmp_path / "w.bin").read_text() == "old"


def test_refuses_to_overwrite_its_input(jitbench, tmp_path, weights):
    jitbench("quantize", "w.npy", "--format", "q8_0", "--out", "w.npy", ok=False)
    assert np.array_equal(np.load(tmp_path / "w.npy"), weights)


@pytest.mark.parametrize(("rows", "fits_swapped"), [(19, False), (256, True)])
def test_names_formats_that_fit_the_rows(jitbench, tmp_path, rows, fits_swapped):
    np.save(tmp_path / "w.npy", np.zeros((rows, 576), np.float32))
    message = jitbench("quantize", "w.npy", "--format", "q4_k", "--out", "w.bin", ok=False).stderr
    assert ("swapped" in message) == fits_swapped
    named = re.findall(r"(\w+) \([\d.]+\)", message)
    assert {"q4_0", "iq4_nl"} <= set(named)
    for name in named:
        jitbench("quantize", "w.npy", "--format", name, "--out", "w.bin")
