import os
import subprocess
import sys
from pathlib import Path

import models
import pytest

ROOT = Path(__file__).resolve().parents[2]
LAUNCHER = Path(os.environ.get("QUANTJIT_RUN", ROOT / "build" / "quantjit-run")).resolve()
HOSTS = [Path(folder) for folder in os.environ.get("LLAMA_CPP_BINS", "").split(":") if folder]
NO_HOST = pytest.mark.skip(reason="LLAMA_CPP_BINS names no llama.cpp; tests/llama/run sets it")


@pytest.fixture(
    scope="session",
    params=HOSTS or [pytest.param(None, marks=NO_HOST)],
    ids=lambda folder: folder and folder.parent.name,
)
def host(request):
    """A folder with llama.cpp's programs."""
    return request.param


@pytest.fixture(scope="session")
def launcher():
    return LAUNCHER


@pytest.fixture(scope="session")
def run():
    def run(*command, status=0, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("QUANTJIT_")}
        result = subprocess.run(
            list(map(str, command)),
            env=inherited | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
            check=False,
        )
        assert result.returncode == status, result.stdout[-2000:] + result.stderr[-4000:]
        return result

    return run


@pytest.fixture(scope="session")
def stand_in(run, launcher, host):
    """Runs a case of loads.py, a stand-in host, on this llama.cpp's ggml."""

    def stand_in(case, **variables):
        libraries = host if any(host.glob("libggml-cpu*")) else host.parent / "lib"
        script = Path(__file__).with_name("loads.py")
        return run(launcher, sys.executable, script, libraries, case, **variables)

    return stand_in


@pytest.fixture(scope="session")
def small_model(run, host, tmp_path_factory):
    """Gives a dense model with 6 million weights, by the name of its recipe."""
    folder = tmp_path_factory.mktemp("small")
    models.write_model(folder / "F32", models.Architecture(width=512, hidden=1536))

    def small_model(recipe):
        if not (folder / recipe).exists():
            run(host / "llama-quantize", folder / "F32", folder / recipe, recipe)
        return folder / recipe

    return small_model


@pytest.fixture(scope="session")
def completion(host, small_model):
    """Gives the command for two tokens from that model."""

    def completion(recipe, *options):
        fixed = "-p a -n 2 -t 1 -c 256 --temp 0 -no-cnv --no-warmup --ignore-eos"
        return [host / "llama-completion", "-m", small_model(recipe), *fixed.split(), *options]

    return completion
