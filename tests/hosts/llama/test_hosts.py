"""Programs that load their back ends from their own folder."""

import re
import sys

import pytest
import whisper_model
from logits import CHUNKS, PRODUCTS, ROUNDED, complete, served, wait_for

# A STAND-IN for Ollama and LM Studio, which set up the server's environment and start it.
PARENT = """
import os, subprocess, sys
folder = os.path.dirname(sys.argv[1])
subprocess.run(sys.argv[1:], cwd="/", env=os.environ | {"LD_LIBRARY_PATH": folder})
"""


def test_a_server_that_is_a_child_process_is_served(shipped, start, launcher):
    def tokens(model, *prefix):
        command = (*prefix, sys.executable, "-c", PARENT, shipped.host / "llama-server")
        options = ("-m", model, "-t", 1, "-c", 256, "-ctk", "f32", "-ctv", "f32")
        with start(*command, *options, QUANTJIT_ACT="f32", QUANTJIT_VERBOSE=1) as (port, log):
            return wait_for(lambda: complete(port)), log()

    expected, _ = tokens(shipped.model("dense", "Q4_K_M", "F32"))
    actual, said = tokens(shipped.model("dense", "Q4_K_M"), launcher)
    assert len(actual) == 8 and actual == expected
    assert said.count(" 0% left") == 1 and "q6_k.row-major" in said


@pytest.mark.parametrize(("recipe", "place"), [("Q4_0", "% prepacked"), ("Q8_0", "% served in")])
def test_it_prepacks_what_this_ggml_would_repack(shipped, recipe, place):
    model = shipped.model("dense", recipe)
    divergence, said = shipped.compare(model, shipped.logits(model))
    if "lacks AVX2" in said:
        pytest.skip("ggml repacks nothing without AVX2")
    assert "quantjit: attached" in said, said
    if "AMX" in said:
        pytest.skip("this CPU has AMX, which takes both")
    assert int(re.search(rf"(\d+){place}", said)[1]) > 90
    assert served(said) == CHUNKS * PRODUCTS
    assert divergence < ROUNDED["dense"]


@pytest.mark.parametrize("mode", ["none", "mmap+mlock"])
def test_it_serves_in_place_however_the_file_is_loaded(shipped, mode):
    model = shipped.model("tied", "Q4_K_M")
    options = ("--load-mode", mode, "--no-repack")
    divergence, said = shipped.compare(model, shipped.logits(model), *options)
    assert "100% served in place" in said and served(said) == CHUNKS * PRODUCTS
    assert divergence < ROUNDED["tied"]


@pytest.mark.parametrize(("prepack", "fuse"), [(0, 1), (1, 1), (1, 0)])
def test_whisper_hears_the_same_language(run, launcher, shipped, tmp_path, prepack, fuse):
    whisper_model.write_model(tmp_path / "f16")
    whisper_model.write_sound(tmp_path / "sound.wav")
    run(shipped.host / "whisper-quantize", tmp_path / "f16", tmp_path / "q5_0", "q5_0")
    command = (shipped.host / "whisper-cli", "-m", tmp_path / "q5_0", "-f", tmp_path / "sound.wav")
    command += ("--detect-language", "-t", 2)
    variables = {"QUANTJIT_VERBOSE": 1, "QUANTJIT_PREPACK": prepack, "QUANTJIT_AMX": 0}
    variables["QUANTJIT_FUSE"] = fuse
    said = run(*command).stderr, run(launcher, *command, **variables).stderr
    stock, ours = (re.search(r"language: (\w+) \(p = (\S+)\)", text) for text in said)
    assert ours[1] == stock[1]
    assert float(ours[2]) == pytest.approx(float(stock[2]), rel=0.05)
    # Six products in a layer of the encoder, ten in one of the decoder, and the output.
    assert served(said[1]) == 16 * whisper_model.LAYERS + 1
    assert (": 0% prepacked" in said[1]) == (prepack == 0)
    assert bool(re.search(r"declined a nameless f32 tensor of \d+ x \d+", said[1])) != fuse
