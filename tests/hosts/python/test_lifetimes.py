"""A handle lives as long as anything can use it, and no longer."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import quantjit
from gguf_files import write_gguf
from systems import needs

# It runs in a process of its own, since a failure is a crash.
USER = """
import gc, sys
import numpy as np
import quantjit

class User:
    def __init__(self):
        self.cycle = self
        self.x = np.ones(32, np.float32)
        self.format = quantjit.Format("q8_0")
        self.context = quantjit.Context(threads=1)
        self.model = quantjit.load(sys.argv[1])
        self.w = quantjit.quantize(np.full((4, 32), 127), self.format)
        self.rows = quantjit.prepack(self.w)[1:3]
        self.data = quantjit.prepack(self.w).data
        self.view = quantjit.Weights("q8_0", (4, 32), self.w.data.copy(), order="row-major")
        self.borrowed = quantjit.prepack(self.w).format

    def use(self):
        mapped = quantjit.Weights(self.borrowed, (4, 32), self.data, order="panel")
        fresh = quantjit.quantize(np.full((4, 32), 127), self.format)
        results = [self.x @ self.w.T]
        for w in (self.rows, self.view, mapped, fresh, self.model["w"]):
            results.append(quantjit.matmul_wt(self.x, w, context=self.context))
        print(set(np.concatenate(results).tolist()), flush=True)

    def __del__(self):
        self.use()
        revived.append(self)

revived = []
"""
ENDINGS = {
    "collected": ("User(); gc.collect()", 1),
    "revived": ("User(); gc.collect(); gc.collect(); revived.pop().use(); gc.collect()", 2),
    "at exit": ("gc.disable(); User(); kept = User()", 2),
}


@pytest.fixture
def path(tmp_path):
    return write_gguf(tmp_path / "m.gguf", None, w=np.full((4, 32), 127, np.float32))


@pytest.mark.parametrize("case", ENDINGS)
def test_a_finalizer_can_use_its_handles(path, case):
    ending, uses = ENDINGS[case]
    result = subprocess.run(
        [sys.executable, "-c", USER + ending, path],
        env=os.environ | {"MALLOC_PERTURB_": "165"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout == "{4064.0}\n" * uses


@needs("/proc")
def test_the_last_user_frees_a_handle(path):
    def is_mapped():
        return str(path) in Path("/proc/self/maps").read_text()

    for keep in (lambda w: w, lambda w: w[1:], lambda w: w.data, lambda w: w.format):
        kept = keep(quantjit.load(path)["w"])
        assert is_mapped()
        del kept
        assert not is_mapped()

        cycle = [keep(quantjit.load(path)["w"])]
        cycle.append(cycle)
        del cycle
        gc.collect()
        assert not is_mapped()
