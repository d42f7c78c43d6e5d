"""What the plug-in says must be true, and its advice must apply.

A test that takes `stand_in` runs no real host, but loads.py on a real ggml.
"""

import re
import shutil

import pytest


def lines_of(result):
    return re.findall(r"quantjit: (.*)", result.stderr)


def test_the_share_of_a_float_model_comes_once_before_it_runs(run, launcher, completion):
    result = run(launcher, *completion("F16"))
    shares = [line for line in lines_of(result) if line.startswith("took")]
    assert shares == [
        "took 0% of the model's 12.5 MiB of weights, and left the rest because f16 is not quantized"
    ]


def test_the_share_does_not_wait_for_the_exit(stand_in):
    said = stand_in("one_model", QUANTJIT_PREPACK_MIB=170).stderr
    assert said.index("took 20% of the model's 850.0 MiB") < said.index("the context is made")


def test_eight_bit_floats_are_not_called_unquantized(stand_in):
    result = stand_in("eight_bit_floats")
    assert result.stdout == "0\n"
    assert "f8_e4m3 holds 8-bit floats" in result.stderr and "not quantized" not in result.stderr


@pytest.mark.parametrize("case", ["quiet_load", "quiet_load_and_context"])
def test_a_failure_outlives_a_silenced_stderr(stand_in, case):
    said = stand_in(case, QUANTJIT_ACT="f16").stderr
    assert said.startswith("quantjit: not attached, because QUANTJIT_ACT")
    assert said.count("quantjit:") == 1


def test_a_silenced_success_is_not_repeated(stand_in):
    assert "attached" not in stand_in("quiet_load_and_context").stderr


def test_an_old_ggml_is_named_as_the_old_part(stand_in):
    said = stand_in("older_api").stderr
    assert "llama.cpp is older" in said and "backend API, version 1," in said
    assert "upgrade llama.cpp" in said and "upgrade quantjit" not in said


def test_nameless_tensors_are_told_by_type_and_shape(stand_in):
    lines = lines_of(stand_in("whisper"))
    assert "declined a nameless q5_0 tensor of 51865 x 16384: it is for GET_ROWS" in lines
    assert "declined a nameless f16 tensor of 384 x 16384 and 2 more: f16 is not quantized" in lines


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("rpc_client", r"took 10% of the model's 170.0 MiB .* on RPC0\[server:50052\].* -ngl"),
        ("rpc_server", "not attached, because an RPC server"),
        ("no_model", "because it loaded no model through"),
    ],
)
def test_repacking_is_not_blamed_when_it_is_on(stand_in, case, reason):
    said = stand_in(case).stderr
    assert re.search(reason, said)
    assert "--no-repack" not in said


def test_ollama_is_not_told_to_rebuild(run, launcher, tmp_path):
    """A STAND-IN, with the two strings by which Ollama 0.24 is known."""
    program = tmp_path / "ollama"
    shutil.copy(shutil.which("env"), program)
    with program.open("ab") as file:
        file.write(b"CPU_Mapped\0github.com/ollama/ollama/cmd")
    said = run(launcher, program).stderr
    assert "quantjit-run llama-server" in said and "BUILD_SHARED_LIBS" not in said
