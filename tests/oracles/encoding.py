"""Checks that gguf-py decodes the quantizer's bytes to the values that jitbench does."""

import argparse
from collections.abc import Iterator

import numpy as np
from harness import (
    SCALAR_FORMATS,
    Jitbench,
    Outcome,
    gguf_decode,
    known_to_gguf,
    run_check,
    sample_weights,
)


def check(jitbench: Jitbench, rng: np.random.Generator, _: argparse.Namespace) -> Iterator[Outcome]:
    ordinary = np.concatenate(list(sample_weights(rng, (64, 1024)).values()))
    magnitudes = np.array([0, 1e-38, 1e-6, 1e-3, 1, 100], dtype=np.float32)
    weights = np.concatenate([ordinary * magnitude for magnitude in magnitudes])
    for format in known_to_gguf(SCALAR_FORMATS):
        blocks = jitbench.quantize(format, weights)[0]
        wrong = np.count_nonzero(jitbench.dequant(format, blocks) != gguf_decode(format, blocks))
        yield Outcome(format, bool(wrong == 0), f"{wrong} of {weights.size} values differ")


if __name__ == "__main__":
    run_check(check, argparse.ArgumentParser(description=__doc__))
