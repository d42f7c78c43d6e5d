import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def golden():
    return ROOT / "tests" / "data" / "golden"


@pytest.fixture
def jitbench(tmp_path):
    """Runs jitbench in a temporary folder, and checks whether it succeeded."""
    program = Path(os.environ.get("JITBENCH", ROOT / "build" / "jitbench")).resolve()

    def run(*arguments, ok=True, **variables):
        result = subprocess.run(
            [program, *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
        assert result.returncode >= 0, f"killed by signal {-result.returncode}"
        assert (result.returncode == 0) == ok, result.stdout + result.stderr
        return result

    return run
