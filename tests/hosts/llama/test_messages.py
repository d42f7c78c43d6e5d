"""What the plug-in says must be true, and its advice must apply.

A test that takes `stand_in` runs no real host, but loads.py on a real ggml.
"""

import shutil
import sys

import pytest
from conftest import lines_of


def test_the_shares_come_once(run, launcher, completion):
    def shares(**variables):
        result = run(launcher, *completion("F32"), **variables)
        return [line for line in lines_of(result) if "%" in line]

    assert shares() == [
        "24.5 MiB of weights: 0% prepacked, 100% served in place, 0% left; "
        "in place because their copies are made after the first token, if memory allows"
    ]
    assert shares(QUANTJIT_FUSE=0) == [
        "24.5 MiB of weights: 0% prepacked, 0% served in place, 100% left; "
        "left because f32 is not quantized"
    ]


def test_the_shares_do_not_wait_for_the_exit(stand_in):
    said = stand_in("one_model", QUANTJIT_PREPACK="170MiB").stderr
    shares = "850.0 MiB of weights: 20% prepacked, 80% served in place, 0% left; in place because "
    assert said.index(f"{shares}QUANTJIT_PREPACK is 170MiB") < said.index("the context is made")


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


def test_a_program_that_gives_its_ggml_no_work_hears_nothing(run, launcher, host, stand_in):
    server = host / "llama-server"
    results = (
        stand_in("no_model"),
        run(launcher, server, "--version"),
        run(launcher, server, "--mdoel", status=1),
        run(launcher, "bash", "-c", '"$0" --version; true', server),
    )
    assert [lines_of(result) for result in results] == [[]] * len(results)


def test_a_parent_whose_child_was_served_adds_nothing(run, launcher, completion):
    parent = "import subprocess, sys; subprocess.run(sys.argv[1:])"
    said = run(launcher, sys.executable, "-c", parent, *completion("Q8_0")).stderr
    assert "attached to ggml" in said and "never attached" not in said


def test_where_generated_code_is_forbidden_one_line_says_so(run, launcher, completion, generated):
    """PR_SET_MDWE is how systemd applies MemoryDenyWriteExecute."""
    deny = "import ctypes, os, sys; ctypes.CDLL(None).prctl(65, 1, 0, 0, 0) and sys.exit(77)"
    wrapper = (sys.executable, "-c", f"{deny}; os.execv(sys.argv[1], sys.argv[1:])")
    result = run(*wrapper, launcher, *completion("Q4_K_M"), status=(0, 77))
    if result.returncode == 77:
        pytest.skip("this kernel has no PR_SET_MDWE")
    (line,) = lines_of(result)
    assert "MemoryDenyWriteExecute" in line
    stock, _ = generated(*completion("Q4_K_M"))
    assert generated(*wrapper, launcher, *completion("Q4_K_M"))[0] == stock


def test_ollama_is_not_told_to_rebuild(run, launcher, tmp_path):
    """A STAND-IN, with the two strings by which Ollama 0.24 is known."""
    program = tmp_path / "ollama"
    shutil.copy(shutil.which("env"), program)
    with program.open("ab") as file:
        file.write(b"CPU_Mapped\0github.com/ollama/ollama/cmd")
    said = run(launcher, program).stderr
    assert "quantjit-run llama-server" in said and "BUILD_SHARED_LIBS" not in said
