"""The plug-in and its launcher for Windows, under Wine; see run-windows."""

import os
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from conftest import contents_of, environment_with, lines_of
from gguf_files import add_blocks, finish
from logits import CHUNKS, EXACT, PRODUCTS_OF, ROUNDED, Bench, served

pytestmark = pytest.mark.skipif(
    "QUANTJIT_RUN_WINDOWS" not in os.environ,
    reason="QUANTJIT_RUN_WINDOWS names no cross-build; tests/hosts/llama/run-windows sets it",
)


@pytest.fixture(scope="module")
def launch(run):
    def launch(*arguments, **variables):
        return run("wine", os.environ["QUANTJIT_RUN_WINDOWS"], *arguments, **variables)

    # Wine's own programs must not start with the pipes of a test, which they would hold open.
    subprocess.run(["wineserver", "-p10"], check=False)
    subprocess.run(["wineboot"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return launch


@pytest.fixture
def folder(tmp_path):
    """An MSVC-built ggml, with two builds of small_host/main.c."""
    return shutil.copytree(os.environ["SMALL_HOST"], tmp_path / "my ggml é")


@pytest.fixture
def program(folder):
    return folder / "llama-stand-in.exe"


def assert_served_like(result, stock, places):
    ours, theirs = (np.array(each.stdout.split()[2:], float) for each in (result, stock))
    assert result.stdout.split()[:2] == places
    assert served(result.stderr) == 2
    assert len(ours) == 5 * 512 and np.abs(ours - theirs).max() < 0.02 * np.abs(theirs).max()


@pytest.mark.parametrize("mode", ["i8", "f32"])
def test_it_serves_inside_msvcs_ggml(run, launch, program, mode):
    result = launch(program, QUANTJIT_VERBOSE=1, QUANTJIT_ACT=mode, QUANTJIT_REQUIRE=1)
    assert_served_like(result, run("wine", program), ["QUANTJIT", "CPU"])
    assert "45% prepacked, 55% served in place" in result.stderr


def test_a_host_that_could_bypass_it_gets_no_panels(run, launch, folder):
    program = folder / "other-host.exe"
    assert_served_like(launch(program, QUANTJIT_VERBOSE=1), run("wine", program), ["CPU", "CPU"])


def test_it_is_served_once_installed_and_as_it_was_once_removed(run, launch, folder, program):
    before, stock = contents_of(folder), run("wine", program)
    assert "is not installed" in launch("--check", program, status=1).stdout
    for _ in range(2):
        assert "attached to ggml 0.20" in launch("--install", folder, program).stdout
    assert_served_like(run("wine", program, QUANTJIT_VERBOSE=1), stock, ["QUANTJIT", "CPU"])
    assert launch("--check", program).stdout.count("\n") == 2
    assert launch(program).stderr.count("attached") == 1
    assert run("wine", program, QUANTJIT_INSTALLED=0).stdout == stock.stdout
    launch("--remove", folder)
    assert contents_of(folder) == before


def test_files_that_a_program_has_loaded_can_be_replaced(launch, folder, program):
    before = contents_of(folder)
    launch("--install", folder, program)
    command = ["wine", program, "waiting"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment_with({}), text=True, **pipes) as host:
        assert "waiting" in host.stdout.readline()
        launch("--install", folder, program)
        assert "still holds its files" in launch("--remove", folder, status=125).stderr
        assert "is not installed" in launch("--check", program, status=1).stdout
        assert "quantjit: attached" in host.communicate()[1] and host.returncode == 0
    launch("--remove", folder)
    assert contents_of(folder) == before


def test_a_program_that_loads_no_back_ends_is_not_passed_over_in_silence(launch, folder, program):
    (line,) = lines_of(launch(program, "linked"))
    assert line.startswith("never attached")
    launch(program, "linked", QUANTJIT_REQUIRE=1, status=1)
    before = contents_of(folder)
    said = launch("--install", folder, program, "linked", status=125).stderr
    assert "GGML_BACKEND_DL" in said and "start it as" not in said
    assert contents_of(folder) == before


def test_it_leaves_the_users_back_end_in_its_variable(launch, program):
    result = launch(program, GGML_BACKEND_PATH="mine.dll")
    assert "GGML_BACKEND_PATH is taken" in lines_of(result)[0]
    assert "load mine.dll" in result.stderr


def test_it_passes_on_the_exit_status_and_names_its_own_errors(launch):
    assert lines_of(launch("cmd", "/c", "exit 7", status=7)) == []
    assert "cannot run 'no-such-llama'" in launch("no-such-llama", status=127).stderr


def test_a_foreign_type_is_refused_with_the_reason(launch, program, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "foreign.gguf", "llama")
    add_blocks(writer, "blk.0.attn_q.weight", (1, 256), 144, np.zeros(140, np.uint8))
    finish(writer)
    said = launch(program, "-m", tmp_path / "foreign.gguf").stderr
    assert "ggml lacks the type of blk.0.attn_q.weight" in said and "on Linux" in said


@pytest.fixture(scope="module")
def llama(run, launch, shipped, tmp_path_factory):
    if "LLAMA_CPP_WINDOWS" not in os.environ:
        pytest.skip("LLAMA_CPP_WINDOWS names no folder of a llama.cpp for Windows")
    folder = tmp_path_factory.mktemp("windows") / "llama.cpp"
    shutil.copytree(Path(os.environ["LLAMA_CPP_WINDOWS"]), folder)
    (folder / "llama-perplexity").symlink_to("llama-perplexity.exe")
    launch("--install", folder)
    return Bench(run, "wine", folder, shipped.folder)


@pytest.mark.parametrize("kind", ["dense", "experts"])
def test_a_windows_llama_cpp_gives_the_logits_of_linux(llama, shipped, kind):
    model = shipped.model(kind, "Q4_K_M")
    divergence, said = llama.compare(model, shipped.logits(model))
    assert served(said) == CHUNKS * PRODUCTS_OF[kind] and divergence < ROUNDED[kind]
    exact = shipped.logits(shipped.model(kind, "Q4_K_M", "F32"))
    assert llama.compare(model, exact, QUANTJIT_ACT="f32")[0] < EXACT
