"""Prints the quantizer's RMSE over that of ggml_quantize_chunk without an importance matrix."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ggml import Ggml
from harness import SCALAR_FORMATS, Floats, Jitbench, Outcome, run_check, sample_weights

WORST_RATIO = 1.05


def rmse(decoded: Floats, weights: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(decoded - weights, dtype=np.float64))))


def check(
    jitbench: Jitbench, rng: np.random.Generator, options: argparse.Namespace
) -> Iterator[Outcome]:
    ggml = Ggml(options.library)
    samples = sample_weights(rng, (256, 4096))
    for format in SCALAR_FORMATS:
        if not ggml.knows(format):
            print(f"{format.name:15} skipped: this library has no such type")
            continue
        ratios = {}
        for name, weights in samples.items():
            ours = rmse(jitbench.dequant(format, jitbench.quantize(format, weights)[0]), weights)
            theirs = rmse(jitbench.dequant(format, ggml.quantize(format, weights)), weights)
            ratios[name] = 1.0 if ours == theirs else ours / theirs
        detail = "  ".join(f"{name} {ratio:.3f}" for name, ratio in ratios.items())
        yield Outcome(format, all(ratio <= WORST_RATIO for ratio in ratios.values()), detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libggml-base.so of ggml 0.21.0 or later")
    run_check(check, parser)
