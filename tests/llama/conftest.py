import os
import subprocess
from pathlib import Path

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
