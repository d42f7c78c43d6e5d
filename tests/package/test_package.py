"""Uses quantjit from outside its tree, in each way that it is shipped."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf_files import write_gguf

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QUANTJIT_BUILD", ROOT / "build"))
Q4_0 = gguf.GGMLQuantizationType.Q4_0
BLOCKS = gguf.quantize(np.random.default_rng(1).standard_normal((21, 64), np.float32), Q4_0)
rebuilds = pytest.mark.skipif(
    not os.environ.get("QUANTJIT_TEST_REBUILDS"),
    reason="it compiles the committed library anew; set QUANTJIT_TEST_REBUILDS=1",
)


def run(*command, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | variables
    done = subprocess.run(
        list(map(str, command)),
        env=environment,
        cwd="/",
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("model") / "model.gguf", Q4_0, layer=BLOCKS)


@pytest.fixture(scope="module")
def unpacked_deb(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (package,) = folder.glob("quantjit_*.deb")
    assert "libcpuinfo" in run("dpkg-deb", "--field", package, "Depends")
    run("dpkg-deb", "--extract", package, folder / "root")
    return folder / "root" / "usr"


def check_layer(printed):
    sums = gguf.dequantize(BLOCKS, Q4_0).sum(axis=1)
    np.testing.assert_allclose(np.array(printed.split(), np.float32), sums, atol=1e-3)


def check_host_threads(printed):
    assert printed.startswith("-1 24384 60960\n-1 0 0\n") and "multiple of 32" in printed


def check_examples(folder, model, *options):
    shutil.copytree(ROOT / "docs" / "examples", folder / "source")
    run("cmake", "-G", "Ninja", "-S", folder / "source", "-B", folder, *options)
    run("cmake", "--build", folder, "--parallel", os.cpu_count())
    check_layer(run(folder / "gguf_layer", model, "layer"))
    check_host_threads(run(folder / "host_threads"))
    assert run(folder / "custom_format") == "-16 -64\n"


def check_plain_c(folder, prefix):
    source = ROOT / "docs" / "examples" / "host_threads.c"
    (description,) = prefix.glob("lib*/**/quantjit.pc")
    flags = run("pkg-config", "--cflags", "--libs", description).split()
    run("cc", "-std=c99", "-pedantic-errors", source, *flags, "-pthread", "-o", folder / "by_flags")
    check_host_threads(run(folder / "by_flags", LD_LIBRARY_PATH=str(description.parents[1])))

    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(plain C)\nfind_package(quantjit REQUIRED)\n"
        f'add_executable(by_cmake "{source}")\ntarget_link_libraries(by_cmake quantjit::quantjit)\n'
    )
    run(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        folder,
        "-B",
        folder / "plain",
        f"-DCMAKE_PREFIX_PATH={prefix}",
    )
    run("cmake", "--build", folder / "plain")
    check_host_threads(run(folder / "plain" / "by_cmake"))


def check_module(folder, model, requirement):
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv" / "bin" / "pip", "install", requirement)
    script = (
        "import numpy, pathlib, quantjit, sys\n"
        "assert pathlib.Path(quantjit.__file__).with_name('py.typed').exists()\n"
        "print(*numpy.ones(64, 'float32') @ quantjit.load(sys.argv[1])['layer'].T)"
    )
    programs = folder / "venv" / "bin"
    check_layer(run(programs / "python", "-c", script, model))
    run(programs / "jitbench", "verify", model)
    assert str(folder) in run(programs / "quantjit-run", "cat", "/proc/self/maps")


def test_the_examples_build_against_the_deb(unpacked_deb, model, tmp_path):
    check_examples(tmp_path, model, f"-DCMAKE_PREFIX_PATH={unpacked_deb}")


def test_plain_c_builds_against_the_deb(unpacked_deb, tmp_path):
    check_plain_c(tmp_path, unpacked_deb)


def test_the_debs_programs_run(unpacked_deb, model):
    run(unpacked_deb / "bin" / "jitbench", "verify", model)
    mapped = run(unpacked_deb / "bin" / "quantjit-run", "cat", "/proc/self/maps")
    hook = Path(re.search(r"/\S+libquantjit-preload.so", mapped)[0])
    assert hook.is_relative_to(unpacked_deb)
    assert f"=> {unpacked_deb}" in run("ldd", hook.with_name("libquantjit-llama.so"))


def test_exactly_the_listed_symbols_are_exported(unpacked_deb):
    listed = set((ROOT / "tests" / "data" / "stored" / "exported_symbols.txt").read_text().split())
    (shared,) = unpacked_deb.glob("lib*/**/libquantjit.so.0")
    symbols = ["nm", "--defined-only", "--format=just-symbols"]
    assert set(run(*symbols, "--dynamic", shared).split()) == listed
    # The one member of a static library.
    assert set(run(*symbols, "--extern-only", BUILD / "runtime" / "quantjit.o").split()) == listed


@rebuilds
def test_a_static_installation(model, tmp_path):
    options = [
        "-DBUILD_SHARED_LIBS=OFF",
        "-DQUANTJIT_BUILD_BENCH=OFF",
        "-DQUANTJIT_BUILD_TESTS=OFF",
    ]
    run("cmake", "-G", "Ninja", "-S", ROOT, "-B", tmp_path / "build", *options)
    run("cmake", "--build", tmp_path / "build", "--parallel", os.cpu_count())
    run("cmake", "--install", tmp_path / "build", "--prefix", tmp_path / "prefix")
    check_examples(tmp_path / "examples", model, f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}")
    check_plain_c(tmp_path, tmp_path / "prefix")


@rebuilds
def test_fetch_content_needs_no_test_or_benchmark_package(model, tmp_path):
    unneeded = ("Boost", "benchmark", "CLI11", "zydis")
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in unneeded]
    check_examples(tmp_path, model, f"-DQUANTJIT_GIT_URL={ROOT.as_uri()}", *hidden)


def test_a_wheel(model, tmp_path):
    unoptimized = "--config-settings=cmake.build-type=None"  # which compiles far sooner
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", unoptimized, "-w", tmp_path, ROOT)
    check_module(tmp_path, model, *tmp_path.glob("quantjit-*.whl"))


@rebuilds
def test_pip_from_git(model, tmp_path):
    check_module(tmp_path, model, f"git+{ROOT.as_uri()}")
