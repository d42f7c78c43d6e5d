"""Prints the error of i8 products over that of ggml's, on a model's weights and x with outliers."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from ggml import Ggml
from harness import FORMATS, Floats, Jitbench, Outcome, run_check

WORST_RATIO = 1.1
TENSOR = "blk.5.ffn_down.weight"


def activations(rng: np.random.Generator, k: int) -> Floats:
    """Heavy-tailed, with one channel in a hundred 10 to 100 times as large as the rest."""
    gains = np.where(rng.random(k) < 0.01, rng.uniform(10, 100, k), 1)
    return (gains * rng.standard_t(4, (64, k))).astype(np.float32)


def check(
    jitbench: Jitbench, rng: np.random.Generator, options: argparse.Namespace
) -> Iterator[Outcome]:
    ggml = Ggml(options.library)
    tensor = next(t for t in gguf.GGUFReader(options.model).tensors if t.name == TENSOR)
    weights = np.array(gguf.dequantize(tensor.data, tensor.tensor_type)[:128], np.float32)
    x = activations(rng, weights.shape[1])
    for format in FORMATS:
        if format.gguf_type is None or format.block_weights == 1:
            continue
        blocks = ggml.quantize(format, weights)
        exact = x.astype(np.float64) @ jitbench.dequant(format, blocks).T
        ours, theirs = (
            float(np.linalg.norm(y - exact) / np.linalg.norm(exact))
            for y in (
                jitbench.matmul(format, blocks, x, "--act", "i8"),
                ggml.matmul(format, blocks, x),
            )
        )
        detail = f"{ours:.2e} against {theirs:.2e}: {ours / theirs:.3f}"
        yield Outcome(format, ours <= WORST_RATIO * theirs, detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libggml-cpu.so of ggml 0.21.0 or later")
    parser.add_argument("model", type=Path, help=f"a GGUF file in F16 that has {TENSOR}")
    run_check(check, parser)
