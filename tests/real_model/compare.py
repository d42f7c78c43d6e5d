#!/usr/bin/env python3
"""Compare `jitbench matmul` with gguf-py on every quantized matrix of a model."""

import argparse
import itertools
import shlex
import subprocess
import sys
import tempfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from gguf.constants import GGML_QUANT_SIZES
from gguf.gguf_reader import GGUFReader, ReaderTensor
from gguf.quants import dequantize
from numpy.typing import NDArray

# A single row, and a prime batch so that row tiles leave a remainder.
BATCHES = (1, 19)
# Bounds on the relative Frobenius error; i8 also rounds the activations.
TOLERANCES = {"f32": 1e-5, "i8": 1.5e-2}
LAYOUTS: tuple[tuple[str, ...], ...] = ((), ("--prepack", "panel"))


class MatmulError(Exception):
    """jitbench gave no result that can be compared."""


@dataclass
class Summary:
    """Results for the tensors of one type."""

    tensors: int = 0
    failures: int = 0
    worst: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        errors = ", ".join(f"{act} {error:.2e}" for act, error in self.worst.items())
        verdict = f"{self.failures} FAILED" if self.failures else "ok"
        return f"{self.tensors} tensors, worst error {errors or 'unknown'}: {verdict}"


def is_quantized_matrix(tensor: ReaderTensor) -> bool:
    block_size, _ = GGML_QUANT_SIZES[tensor.tensor_type]
    return len(tensor.shape) == 2 and block_size > 1


def matmul_error(command: list[str], out: Path, expected: NDArray[np.float64]) -> float:
    """Run the command and return the relative error of the matrix it writes."""
    # The previous result must not stand in for a missing one.
    out.unlink(missing_ok=True)
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise MatmulError(f"exit status {done.returncode}: {done.stderr.strip()}")
    try:
        y = np.load(out)
    except (OSError, ValueError, EOFError) as error:
        raise MatmulError(f"unreadable output: {error}") from error
    if y.shape != expected.shape:
        raise MatmulError(f"shape {y.shape}, expected {expected.shape}")
    if not np.isfinite(y).all():
        raise MatmulError("output is not finite")
    # An all-zero tensor has no scale, so its error is absolute.
    return float(np.linalg.norm(y - expected) / (np.linalg.norm(expected) or 1.0))


def compare_tensor(
    jitbench: str, model: str, tensor: ReaderTensor, scratch: Path, summary: Summary
) -> None:
    weights = dequantize(tensor.data, tensor.tensor_type).astype(np.float64)
    rng = np.random.default_rng(zlib.crc32(tensor.name.encode()))
    x_path, y_path = scratch / "x.npy", scratch / "y.npy"
    base = [jitbench, "matmul", model, "--tensor", tensor.name]
    base += ["--x", str(x_path), "--out", str(y_path)]
    summary.tensors += 1
    for m in BATCHES:
        x = rng.standard_normal((m, weights.shape[1]), dtype=np.float32)
        np.save(x_path, x)
        expected = x.astype(np.float64) @ weights.T
        for act, layout in itertools.product(TOLERANCES, LAYOUTS):
            options = ["--act", act, *layout]
            try:
                error = matmul_error(base + options, y_path, expected)
            except MatmulError as failure:
                problem = str(failure)
            else:
                summary.worst[act] = max(error, summary.worst.get(act, 0.0))
                if error < TOLERANCES[act]:
                    continue
                problem = f"error {error:.2e}, limit {TOLERANCES[act]:.1e}"
            summary.failures += 1
            case = f"{tensor.name} M={m} {shlex.join(options)}"
            print(f"FAIL {case}: {problem}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jitbench", help="the jitbench executable")
    parser.add_argument("model", help="a GGUF file")
    args = parser.parse_args()

    summaries: defaultdict[str, Summary] = defaultdict(Summary)
    try:
        with tempfile.TemporaryDirectory() as tmp:
            for tensor in filter(is_quantized_matrix, GGUFReader(args.model).tensors):
                summary = summaries[tensor.tensor_type.name]
                compare_tensor(args.jitbench, args.model, tensor, Path(tmp), summary)
    except (OSError, ValueError, NotImplementedError) as error:
        sys.exit(f"cannot compare {args.model}: {error}")
    if not summaries:
        sys.exit(f"{args.model} has no quantized 2-D tensor to compare")
    for name, summary in sorted(summaries.items()):
        print(f"{name}: {summary}")
    return 1 if any(summary.failures for summary in summaries.values()) else 0


if __name__ == "__main__":
    sys.exit(main())
