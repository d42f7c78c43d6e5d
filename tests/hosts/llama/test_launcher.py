"""quantjit-run by itself."""

import shutil
import sys


def test_it_passes_on_arguments_and_the_exit_status(run, launcher):
    script = "import sys; print(sys.argv[1:]); sys.exit(7)"
    result = run(launcher, sys.executable, "-c", script, "a b", "--help", status=7)
    assert result.stdout == "['a b', '--help']\n"
    assert result.stderr == ""


def test_it_says_once_why_it_never_attached(run, launcher):
    script = "import subprocess, sys; subprocess.run([sys.executable, '-c', ''])"
    result = run(launcher, sys.executable, "-c", script)
    assert result.stderr.count("never attached") == 1
    assert "shared libraries" in result.stderr


def test_it_names_its_own_errors(run, launcher):
    assert "name the program" in run(launcher, status=125).stderr
    assert "name the program" in run(launcher, "-m", "model.gguf", status=125).stderr
    assert "cannot run 'no-such-llama'" in run(launcher, "no-such-llama", status=127).stderr
    assert "QUANTJIT_ACT" in run(launcher, "--help").stdout


def test_a_program_with_its_own_ggml_runs_untouched(run, launcher, tmp_path):
    program = tmp_path / "static-llama"
    shutil.copy(shutil.which("env"), program)
    with program.open("ab") as file:
        file.write(b"CPU_Mapped\0")
    result = run(launcher, program)
    assert "BUILD_SHARED_LIBS" in result.stderr
    assert "quantjit-preload" not in result.stdout


def test_it_works_from_a_path_with_spaces(run, launcher, tmp_path):
    folder = tmp_path / "my tools é"
    folder.mkdir()
    shutil.copy(launcher, folder)
    assert "install quantjit again" in run(folder / launcher.name, "true", status=125).stderr
    shutil.copy(launcher.parent / "libquantjit-preload.so", folder)
    result = run(folder / launcher.name, "cat", "/proc/self/maps")
    assert f"{folder}/libquantjit-preload.so" in result.stdout
