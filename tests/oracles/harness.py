"""What the checks share: the built-in formats, test data, jitbench and the verdict."""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
import tomllib
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

ROOT = Path(__file__).resolve().parents[2]
BUILTIN = ROOT / "formats" / "builtin"
JITBENCH = os.path.abspath(os.environ.get("JITBENCH", ROOT / "build" / "jitbench"))


@dataclass(frozen=True)
class Format:
    name: str
    gguf_type: int | None
    block_weights: int
    block_bytes: int
    has_grid: bool
    header_bytes: int

    @staticmethod
    def read(path: Path) -> "Format":
        descriptor = tomllib.loads(path.read_text())
        tables = (field.get("table", "") for field in descriptor["field"].values())
        return Format(
            descriptor["name"],
            descriptor.get("gguf_type"),
            descriptor["block_weights"],
            descriptor["block_bytes"],
            any(str(table).endswith("_grid") for table in tables),
            descriptor.get("row_header_bytes", 0),
        )


# Neither ggml nor gguf-py knows the types from this id on, which are ik_llama.cpp's.
FIRST_FOREIGN_TYPE = 128
ALL_FORMATS = [Format.read(path) for path in sorted(BUILTIN.glob("*.toml"))]
FORMATS = [format for format in ALL_FORMATS if (format.gguf_type or 0) < FIRST_FOREIGN_TYPE]
SCALAR_FORMATS = [format for format in FORMATS if not format.has_grid]


def gguf_decode(format: Format, blocks: Bytes) -> Floats:
    with np.errstate(all="ignore"):
        values = gguf.dequantize(blocks, gguf.GGMLQuantizationType[format.name.upper()])
    return np.asarray(values, dtype=np.float32)


def known_to_gguf(formats: list[Format]) -> list[Format]:
    known = []
    for format in formats:
        try:
            gguf_decode(format, np.zeros((1, format.block_bytes), dtype=np.uint8))
            known.append(format)
        except (KeyError, NotImplementedError):
            print(f"{format.name:15} skipped: gguf-py cannot decode it")
    return known


def sample_weights(rng: np.random.Generator, shape: tuple[int, int]) -> dict[str, Floats]:
    """Of the size that a model's weights have, which makes some block scales subnormal."""
    return {
        "gaussian": (0.02 * rng.standard_normal(shape)).astype(np.float32),
        "heavy-tailed": (0.02 * rng.standard_t(3, shape)).astype(np.float32),
    }


class Jitbench:
    """Runs the program on arrays, through files in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def quantize(self, format: Format, weights: Floats) -> tuple[Bytes, str]:
        """The blocks, a row for each row of weights, and the report."""
        np.save(self._folder / "w.npy", weights)
        report = self._run("quantize", "w.npy", "--format", format.name, "--out", "w.bin")
        blocks = np.fromfile(self._folder / "w.bin", dtype=np.uint8)
        return blocks.reshape(len(weights), -1), report

    def can_quantize(self, format: Format) -> bool:
        np.save(self._folder / "w.npy", np.zeros(256, np.float32))
        arguments = ("quantize", "w.npy", "--format", format.name, "--out", "w.bin")
        return "cannot quantize to" not in self._run(*arguments, may_fail=True)

    def dequant(self, format: Format, blocks: Bytes) -> Floats:
        return self._run_on_blocks("dequant", format, blocks)

    def matmul(self, format: Format, blocks: Bytes, x: Floats, *options: str) -> Floats:
        np.save(self._folder / "x.npy", x)
        return self._run_on_blocks("matmul", format, blocks, "--x", "x.npy", *options)

    def _run_on_blocks(self, command: str, format: Format, blocks: Bytes, *options: str) -> Floats:
        blocks.tofile(self._folder / "w.bin")
        k = (blocks.shape[1] - format.header_bytes) // format.block_bytes * format.block_weights
        layout = ["--n", str(len(blocks)), "--k", str(k), "--order", "row-major"]
        self._run(command, "w.bin", "--format", format.name, *layout, "--out", "out.npy", *options)
        result: Floats = np.load(self._folder / "out.npy")
        return result

    def _run(self, *arguments: str, may_fail: bool = False) -> str:
        command = [JITBENCH, *arguments]
        result = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        if result.returncode != 0 and not may_fail:
            sys.exit(f"jitbench {' '.join(arguments)} failed:\n{result.stderr}")
        return result.stderr


@dataclass(frozen=True)
class Outcome:
    format: Format
    passed: bool
    detail: str


Check = Callable[[Jitbench, np.random.Generator, argparse.Namespace], Iterable[Outcome]]


def run_check(check: Check, parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", type=int, default=secrets.randbits(32), help="default: fresh")
    options = parser.parse_args()
    print(f"seed {options.seed}")
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        for outcome in check(Jitbench(Path(folder)), np.random.default_rng(options.seed), options):
            verdict = "ok" if outcome.passed else "FAILED"
            print(f"{outcome.format.name:15} {verdict:7} {outcome.detail}", flush=True)
            verdicts.append(outcome.passed)
    print(f"{sum(verdicts)} of {len(verdicts)} formats passed")
    sys.exit(0 if verdicts and all(verdicts) else 1)
