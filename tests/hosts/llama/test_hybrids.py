"""Models with gated delta net and with Mamba-2, against stock; see sequences.c."""

import os
import re
from pathlib import Path

import hybrids
import numpy as np
import pytest
from logits import EXACT

SKIPPED = 77


@pytest.fixture(scope="session", params=hybrids.LAYERS)
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("hybrid") / "model.gguf"
    hybrids.write_hybrid(path, request.param)
    return path


@pytest.fixture(scope="session")
def sequences(run, libraries, tmp_path_factory):
    header = libraries.parent / "include" / "llama.h"
    if not header.exists():
        pytest.skip("this llama.cpp comes without its headers")
    program = tmp_path_factory.mktemp("sequences") / "sequences"
    options = [f"-I{header.parent}", f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    options += ["-Wl,--allow-shlib-undefined", "-lllama", "-lggml"]
    if "n_rs_seq" in header.read_text():
        options.append("-DHAS_ROLLBACK")
    source = Path(__file__).with_name("sequences.c")
    run(os.environ.get("CC", "cc"), source, "-o", program, *options)
    return program


def assert_recurrences_are_served(said):
    assert not re.search("GATED_DELTA_NET|SSM_", re.search("time in ggml.*", said)[0])


@pytest.mark.parametrize("use", ["whole", "cut", "parallel", "restored", "rolled_back"])
def test_the_logits_are_stocks(run, launcher, sequences, model, tmp_path, use):
    if run(sequences, model, use, tmp_path / "stock", status=(0, SKIPPED)).returncode:
        pytest.skip("this llama.cpp cannot roll this model back")
    variables = {"QUANTJIT_ACT": "f32", "QUANTJIT_VERBOSE": 1}
    result = run(launcher, sequences, model, use, tmp_path / "ours", **variables)
    # Where llama.cpp pads the state to tell how many to keep, ggml computes the delta rule.
    if not (use == "rolled_back" and "; PAD " in result.stderr):
        assert_recurrences_are_served(result.stderr)
    stock, ours = (np.fromfile(tmp_path / name, np.float32) for name in ("stock", "ours"))
    assert stock.std() > 0.5
    np.testing.assert_allclose(ours, stock, rtol=0, atol=2e-4, equal_nan=False)


@pytest.mark.parametrize("options", [(), ("-ub", 7), ("-b", 128, "-ub", 32)], ids=str)
def test_a_shipped_build_agrees_whole_cut_and_in_parallel(shipped, model, options):
    divergence, said = shipped.compare(model, shipped.logits(model), *options)
    assert_recurrences_are_served(said)
    assert divergence < EXACT
