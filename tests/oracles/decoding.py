"""Compares jitbench dequant and matmul with gguf-py on random blocks."""

import argparse
from collections.abc import Iterator
from itertools import product
from unittest import mock

import gguf.quants
import numpy as np
from harness import (
    FORMATS,
    Bytes,
    Format,
    Jitbench,
    Outcome,
    gguf_decode,
    known_to_gguf,
    run_check,
)

N, K = 1001, 512  # the last panel is not full
MATMUL_TOLERANCE = 1e-5  # of the largest weight in a row
ANY_FINITE = (0.0, float(np.finfo(np.float32).max))
MODERATE = (2.0**-3, 2.0**3)


def random_blocks(format: Format, rng: np.random.Generator, peaks: tuple[float, float]) -> Bytes:
    """Random bytes, keeping the blocks whose largest magnitude lies within `peaks`."""
    count = N * K // format.block_weights
    kept = np.empty((0, format.block_bytes), dtype=np.uint8)
    while len(kept) < count:
        blocks = rng.integers(0, 256, (count, format.block_bytes), dtype=np.uint8)
        peak = np.abs(gguf_decode(format, blocks.reshape(N, -1))).reshape(count, -1).max(axis=1)
        kept = np.concatenate([kept, blocks[(peak >= peaks[0]) & (peak <= peaks[1])]])
    return kept[:count].reshape(N, -1)


def grid_coverage(format: Format, blocks: Bytes) -> tuple[int, int]:
    """How many entries of its grid gguf-py looks up to decode `blocks`, and how many there are."""
    with mock.patch("numpy.take_along_axis", wraps=np.take_along_axis) as lookup:
        gguf_decode(format, blocks)
    grid = getattr(gguf.quants, format.name.upper()).grid
    indices = [call.args[1].ravel() for call in lookup.call_args_list if call.args[0] is grid]
    return len(np.unique(np.concatenate(indices))), grid.shape[-2]


def matmul_error(jitbench: Jitbench, format: Format, blocks: Bytes, isa: list[str]) -> float:
    """Multiplies by the identity, so that each output shows one weight."""
    weights = gguf_decode(format, blocks)
    peaks = np.abs(weights).max(axis=1)
    identity = np.eye(K, dtype=np.float32)
    errors = []
    for order, mode in product(["row-major", "input-major", "panel"], ["f32", "i8", "i16"]):
        y = jitbench.matmul(format, blocks, identity, "--prepack", order, "--act", mode, *isa)
        errors.append(np.max(np.abs(y - weights.T) / peaks))
    return float(np.max(errors))


def check(
    jitbench: Jitbench, rng: np.random.Generator, options: argparse.Namespace
) -> Iterator[Outcome]:
    isa = ["--isa", options.isa] if options.isa else []
    for format in known_to_gguf(FORMATS):
        wild = random_blocks(format, rng, ANY_FINITE)
        moderate = random_blocks(format, rng, MODERATE)
        wrong = np.count_nonzero(jitbench.dequant(format, wild) != gguf_decode(format, wild))
        error = matmul_error(jitbench, format, moderate, isa)
        passed = bool(wrong == 0) and error <= MATMUL_TOLERANCE
        detail = f"dequant: {wrong} wrong; matmul: error {error:.1e}"
        if format.has_grid:
            reached, size = min(grid_coverage(format, blocks) for blocks in (wild, moderate))
            passed &= reached == size
            detail += f"; {reached} of {size} grid entries"
        yield Outcome(format, passed, detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--isa", help="as for jitbench; default: the CPU's best")
    run_check(check, parser)
