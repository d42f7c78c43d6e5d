"""Checks that ggml or ik_llama.cpp multiplies what the quantizer writes as we decode it."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ggml import Ggml
from harness import ALL_FORMATS, Bytes, Floats, Format, Jitbench, Outcome, run_check, sample_weights

# Engines round x, and ik_llama.cpp rounds the weights of a batch to 8 bits once more.
TOLERANCE = 0.025
# Each takes other kernels.
BATCHES = (1, 8, 80)
# Some of ik_llama.cpp's kernels saturate, whoever wrote the blocks. There its own are the measure.
MOST_OVER_ITS_OWN = 1.25


def error_of(engine: Ggml, format: Format, jitbench: Jitbench, blocks: Bytes, x: Floats) -> float:
    exact = x.astype(np.float64) @ jitbench.dequant(format, blocks).T
    errors = [
        np.linalg.norm(engine.matmul(format, blocks, x[:m], repacked) - exact[:m])
        / np.linalg.norm(exact[:m])
        for m in BATCHES
        for repacked in (False, True)
    ]
    return float(np.max(errors))


def check(
    jitbench: Jitbench, rng: np.random.Generator, options: argparse.Namespace
) -> Iterator[Outcome]:
    engine = Ggml(options.library)
    samples = sample_weights(rng, (256, 1024))
    samples["negative"] = -np.abs(samples["gaussian"])
    x = rng.standard_normal((max(BATCHES), 1024), np.float32)
    for format in ALL_FORMATS:
        if not engine.knows(format) or not jitbench.can_quantize(format):
            continue
        passed, details = True, []
        for name, weights in samples.items():
            error = error_of(engine, format, jitbench, jitbench.quantize(format, weights)[0], x)
            details.append(f"{name} {error:.4f}")
            if not error <= TOLERANCE:
                own = error_of(engine, format, jitbench, engine.quantize(format, weights), x)
                details[-1] += f" (its own blocks {own:.4f})"
                passed &= error <= MOST_OVER_ITS_OWN * own
        yield Outcome(format, passed, ", ".join(details))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libggml-cpu.so, or ik_llama.cpp's libggml.so")
    run_check(check, parser)
