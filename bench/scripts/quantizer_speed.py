"""Prints how fast one thread quantizes, by the CPU time that jitbench quantize reports."""

import argparse
import re
from collections.abc import Iterator
from statistics import median

import numpy as np
from harness import SCALAR_FORMATS, Floats, Format, Jitbench, Outcome, run_check, sample_weights

LEAST_RATE = 20  # million weights a second
ROUNDS = 3


def rate(jitbench: Jitbench, format: Format, weights: Floats) -> float:
    report = jitbench.quantize(format, weights)[1]
    return float(re.findall(r"(\S+) million weights a second", report)[0])


def check(jitbench: Jitbench, rng: np.random.Generator, _: argparse.Namespace) -> Iterator[Outcome]:
    samples = sample_weights(rng, (512, 4096))
    for format in SCALAR_FORMATS:
        rates = {
            name: median(rate(jitbench, format, weights) for _ in range(ROUNDS))
            for name, weights in samples.items()
        }
        detail = "  ".join(f"{name} {value:5.1f} M/s" for name, value in rates.items())
        yield Outcome(format, min(rates.values()) >= LEAST_RATE, detail)


if __name__ == "__main__":
    run_check(check, argparse.ArgumentParser(description=__doc__))
