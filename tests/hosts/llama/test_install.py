"""--install, --remove and --check, on a copy of a llama.cpp that loads its back ends."""

import re
import shutil
import sys

import models
import pytest
from conftest import ROOT, contents_of, lines_of
from logits import ARCHITECTURES, CHUNKS, PRODUCTS, ROUNDED, Bench, complete, served, wait_for

BACKEND = "libggml-cpu-quantjit.so"
PLUGIN = "quantjit-plugin/libquantjit-llama.so"


@pytest.fixture
def folder(shipped, tmp_path):
    return shutil.copytree(shipped.host, tmp_path / "my llama é" / "lib" / "ollama")


@pytest.fixture
def installed(run, launcher, folder):
    run(launcher, "--install", folder)
    return folder


@pytest.fixture
def generate(run, shipped, folder):
    def generate(*further, prefix=(), model=None, **variables):
        model = model or shipped.model("dense", "Q4_K_M")
        options = ("-p", 0, "-n", 6, "-t", 1, "-r", 1)
        return run(*prefix, folder / "llama-bench", "-m", model, *options, *further, **variables)

    return generate


@pytest.fixture
def ask_server(shipped, folder, start):
    """Gives its tokens, the features of ggml's CPU back end, and the plug-in's lines."""

    def ask_server(*prefix):
        options = ("-m", shipped.model("dense", "Q4_K_M"), "-t", 1, "-c", 256, "-lv", 4)
        with start(*prefix, folder / "llama-server", *options) as (port, log):
            tokens = wait_for(lambda: complete(port))
            features = wait_for(lambda: re.search(r"CPU : .*\n", log()))[0]
            return tokens, features, re.findall(r"quantjit: (.*)", log())

    return ask_server


def test_it_is_served_once_installed_and_as_it_was_once_removed(run, launcher, folder, ask_server):
    before, stock, launched = contents_of(folder), ask_server(), ask_server(launcher)
    assert (len(stock[2]), len(launched[2])) == (0, 2)
    assert "attached to ggml" in run(launcher, "--install", folder).stdout
    assert before.items() < contents_of(folder).items()
    assert ask_server() == launched

    assert "Removed" in run(launcher, "--remove", folder).stdout
    assert contents_of(folder) == before
    assert "not installed" in run(launcher, "--remove", folder).stdout


@pytest.mark.parametrize("options", [(), ("--no-repack",), ("--load-mode", "none")])
def test_it_gives_the_logits_of_stock(run, shipped, installed, options):
    plain = Bench(run, shutil.which("env"), installed, shipped.folder)
    model = shipped.model("dense", "Q4_K_M")
    divergence, said = plain.compare(model, shipped.logits(model), *options)
    assert served(said) == CHUNKS * PRODUCTS and said.count(" 0% left") == 1
    assert divergence < ROUNDED["dense"]


@pytest.mark.usefixtures("installed")
def test_it_makes_late_copies(shipped, generate):
    said = generate(model=shipped.model("dense", "Q8_0"), QUANTJIT_VERBOSE=1, QUANTJIT_AMX=0).stderr
    assert "100% served in place" in said and "q8_0.panel" in said


def test_a_lora_does_not_cost_the_model_its_late_copies(shipped, installed, start, tmp_path):
    models.write_lora(tmp_path / "lora.gguf", ARCHITECTURES["dense"])
    options = ("-m", shipped.model("dense", "Q8_0"), "--lora", tmp_path / "lora.gguf", "-t", 1)
    with start(installed / "llama-server", *options, QUANTJIT_VERBOSE=1, QUANTJIT_AMX=0) as (
        port,
        log,
    ):
        wait_for(lambda: complete(port))
        assert "q8_0.panel" in log()


@pytest.mark.usefixtures("installed")
def test_it_follows_numa(generate, two_nodes):
    assert "on 2 nodes" in generate("--numa", "distribute", **two_nodes).stderr


def test_an_rpc_server_and_the_experts_of_its_client_are_served(run, shipped, installed, start):
    model = shipped.model("experts", "Q4_K_M")
    plain = Bench(run, shutil.which("env"), installed, shipped.folder)
    with start(installed / "ggml-rpc-server", "-t", 1, QUANTJIT_VERBOSE=1) as (port, log):
        options = ("--rpc", f"127.0.0.1:{port}", "-ngl", 99, "--cpu-moe")
        divergence, said = plain.compare(model, shipped.logits(model), *options)
        assert "q4_k.row-major" in log()
    assert served(said) == CHUNKS * 3 * 2 and said.count(" 0% left") == 1
    assert divergence < ROUNDED["experts"]


def test_each_model_of_a_process_is_counted_once(run, shipped, installed):
    model = shipped.model("dense", "Q4_K_M")
    tests = ("-p", "4,8", "-n", 2, "-r", 1, "-t", 1, "--repack", "0,1,0")
    result = run(installed / "llama-bench", "-m", model, *tests, QUANTJIT_PREPACK=1, QUANTJIT_AMX=0)
    assert re.findall(r"(\d+)% prepacked", result.stderr) == ["0", "100", "0"]


def test_a_server_is_served_until_it_ends(run, launcher, shipped, installed, start):
    options = ("-m", shipped.model("dense", "Q4_K_M"), "-t", 1, "-c", 256)
    with start(installed / "llama-server", *options) as (port, log):
        tokens = wait_for(lambda: complete(port))
        run(launcher, "--install", installed)
        run(launcher, "--remove", installed)
        assert complete(port, "abd") and complete(port) == tokens
        assert "quantjit: attached" in log()


def test_a_program_without_work_hears_nothing(run, installed):
    assert lines_of(run(installed / "llama-server", "--list-devices")) == []


@pytest.mark.usefixtures("installed")
def test_it_yields_to_the_launcher_and_to_a_variable(launcher, generate):
    assert generate(prefix=[launcher]).stderr.count("attached") == 1
    assert lines_of(generate(QUANTJIT_INSTALLED=0)) == []


def test_it_stays_out_of_another_llama_cpp_that_starts_in_its_folder(run, shipped, installed):
    command = (shipped.host / "llama-bench", "-m", shipped.model("dense", "Q8_0"), "-p", 0, "-n", 1)
    assert lines_of(run("env", "-C", installed, *command)) == []


@pytest.mark.usefixtures("installed")
def test_a_foreign_type_is_refused_with_the_way_around(run, launcher, shipped, generate, tmp_path):
    model = tmp_path / "foreign.gguf"
    options = ("--pure", "--format", "iq4_ks", "--out", model)
    run(ROOT / "build" / "jitbench", "quantize", shipped.model("dense"), *options)
    (line,) = lines_of(generate(model=model, status=1))
    assert "ggml lacks the type" in line and "`quantjit-run` starts on Linux" in line
    generate(model=model, prefix=[launcher])


def test_it_needs_nothing_of_the_quantjit_that_installed_it(installed, generate):
    loaded = re.findall(r"calling init: (.*quantjit.*)", generate(LD_DEBUG="libs").stderr)
    assert len(loaded) == 3 and all(path.startswith(str(installed)) for path in loaded)


def test_installing_again_changes_nothing_or_upgrades(run, launcher, installed):
    fresh = contents_of(installed)
    run("sh", "-c", 'umask 077; "$0" --install "$1"', launcher, installed)
    assert contents_of(installed) == fresh

    with (installed / PLUGIN).open("ab") as file:
        file.write(b"another version")
    (installed / "quantjit-plugin" / "libquantjit-obsolete.so").touch()
    assert "not this quantjit's" in run(launcher, "--check", installed / "llama-cli").stdout
    run(launcher, "--install", installed)
    assert contents_of(installed) == fresh
    assert "not this quantjit's" not in run(launcher, "--check", installed / "llama-cli").stdout


def test_a_failure_to_attach_leaves_the_folder_as_it_was(run, launcher, folder):
    for _ in ("bare", "with an earlier installation"):
        before = contents_of(folder)
        said = run(launcher, "--install", folder, status=125, QUANTJIT_ACT="f16").stderr
        assert "changed nothing" in said and "QUANTJIT_ACT" in said
        assert contents_of(folder) == before
        run(launcher, "--install", folder)
        with (folder / PLUGIN).open("ab") as file:
            file.write(b"another version")


def test_a_folder_that_it_may_not_write_is_left_alone(run, launcher, folder):
    """Root gives up its right to write anywhere: PR_CAPBSET_DROP of CAP_DAC_OVERRIDE."""
    drop = "import ctypes, os, sys; ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)"
    as_user = (sys.executable, "-c", f"{drop}; os.execvp(sys.argv[1], sys.argv[1:])")
    for option in ("--install", "--remove"):
        folder.chmod(0o555)
        if run(*as_user, "test", "-w", folder, status=(0, 1)).returncode == 0:
            pytest.skip("this process cannot give up its right to write anywhere")
        before = contents_of(folder)
        said = run(*as_user, launcher, option, folder, status=125).stderr
        assert "Permission denied" in said and "administrator" in said
        assert contents_of(folder) == before
        folder.chmod(0o755)
        run(launcher, "--install", folder)


def test_it_touches_no_file_that_is_not_its_own(run, launcher, folder):
    (folder / "quantjit-plugin").write_text("mine")
    assert "is not quantjit's" in run(launcher, "--install", folder, status=125).stderr
    (folder / "quantjit-plugin").unlink()
    (folder / "quantjit-plugin").mkdir()
    (folder / "quantjit-plugin" / "quantjit-0.1.0").mkdir()
    for name in ("notes.txt", "quantjit-profile.toml", "quantjit-0.1.0/notes.txt"):
        (folder / "quantjit-plugin" / name).write_text("mine")
    before = contents_of(folder)
    run(launcher, "--install", folder)
    run(launcher, "--remove", folder)
    assert contents_of(folder) == before


def test_it_follows_an_update_of_the_host(installed, ask_server):
    """The update leaves one CPU back end, without a variant's name."""
    (installed / "libggml-cpu-x64.so").rename(installed / "libggml-cpu.so")
    for variant in installed.glob("libggml-cpu-*.so"):
        if variant.name != BACKEND:
            variant.write_text("no library")
    _, features, said = ask_server()
    assert said[0].startswith("attached") and "AVX" not in features


@pytest.mark.usefixtures("installed")
def test_the_host_runs_on_where_the_plug_in_steps_aside(generate):
    result = generate(QUANTJIT_ACT="f16")
    (line,) = lines_of(result)
    assert line.startswith("not attached, because") and "tg6" in result.stdout


def test_the_host_outlives_a_damaged_installation(run, launcher, installed, generate):
    (installed / PLUGIN).unlink()
    result = generate()
    (line,) = lines_of(result)
    assert "--install` again" in line and "tg6" in result.stdout
    generate(QUANTJIT_REQUIRE=1, status=1)
    assert "did not load" in run(launcher, "--check", installed / "llama-cli", status=1).stdout


@pytest.mark.parametrize("name", ["llama-server", "llama-bench", "whisper-cli", "ggml-rpc-server"])
def test_check_names_the_folder_and_then_agrees(run, launcher, folder, name):
    assert f"--install '{folder}'" in run(launcher, "--check", folder / name, status=1).stdout
    run(launcher, "--install", folder, folder / name)
    assert "would be served" in run(launcher, "--check", name, PATH=folder).stdout
    off = run(launcher, "--check", folder / name, status=1, QUANTJIT_INSTALLED=0)
    assert "QUANTJIT_INSTALLED is 0" in off.stdout


def test_check_looks_behind_an_ollama(run, launcher, installed):
    """A STAND-IN, with the string by which Ollama is known."""
    ollama = installed.parents[1] / "bin" / "ollama"
    ollama.parent.mkdir()
    ollama.write_bytes(b"github.com/ollama/ollama/cmd")
    assert f"{installed}/llama-server would be served" in run(launcher, "--check", ollama).stdout


def test_a_wrong_folder_is_answered_with_the_right_one(run, launcher, folder, tmp_path):
    def refusal(*arguments):
        return run(launcher, "--install", *arguments, status=125, PATH="").stderr

    assert refusal(folder.parents[1]).endswith(f"do:\n  {folder}\n")
    assert "is no folder" in refusal(folder / "llama-server")
    other = tmp_path / "other"
    other.mkdir()
    assert "holds no llama.cpp" in refusal(other)
    assert f"--install '{folder}'" in refusal(other, folder / "llama-server")
    assert contents_of(other) == {}
    shutil.copy(folder / "libggml-cpu-x64.so", other)
    assert "name a program" in refusal(other)


def test_a_linked_llama_cpp_is_served_or_sent_to_the_launcher(run, launcher, host, completion):
    """Older ones look for back ends all the same. The variable is the launcher's way on Windows."""
    backend = launcher.with_name("libquantjit-backend.so")
    said = run(*completion("Q4_K_M"), GGML_BACKEND_PATH=backend, QUANTJIT_VERBOSE=1).stderr
    verdict = run(launcher, "--check", host / "llama-completion", status=1).stdout
    if "is not installed" in verdict:
        assert served(said) > 0
    else:
        assert "quantjit:" not in said and "start it as `quantjit-run " in verdict


def test_it_names_what_it_lacks(run, launcher):
    for option, part in (("--install", "folder"), ("--remove", "folder"), ("--check", "program")):
        assert f"needs one {part}" in run(launcher, option, status=125).stderr
    assert "no program 'no-llama'" in run(launcher, "--check", "no-llama", status=125).stderr
    assert "add the arguments" in run(launcher, "--check", "true", status=125).stderr
    assert "exited with status 3" in run(launcher, "--check", "sh", "-c", "exit 3", status=1).stdout
