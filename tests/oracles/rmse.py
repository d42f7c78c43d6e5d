"""Prints the quantizer's RMSE over that of ggml_quantize_chunk without an importance matrix."""

import argparse
import ctypes
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import (
    SCALAR_FORMATS,
    Bytes,
    Floats,
    Format,
    Jitbench,
    Outcome,
    run_check,
    sample_weights,
)

WORST_RATIO = 1.05


class Ggml:
    def __init__(self, library: Path) -> None:
        self._quantize_chunk = ctypes.CDLL(str(library.resolve())).ggml_quantize_chunk
        pointer, size = ctypes.c_void_p, ctypes.c_int64
        self._quantize_chunk.argtypes = [ctypes.c_int, pointer, pointer, size, size, size, pointer]
        self._quantize_chunk.restype = ctypes.c_size_t

    def quantize(self, format: Format, weights: Floats) -> Bytes:
        n, k = weights.shape
        blocks = np.zeros((n, k // format.block_weights * format.block_bytes), dtype=np.uint8)
        written = self._quantize_chunk(
            format.gguf_type, weights.ctypes.data, blocks.ctypes.data, 0, n, k, None
        )
        assert written == blocks.size, f"this ggml gives {format.name}'s id to another format"
        return blocks


def rmse(decoded: Floats, weights: Floats) -> float:
    return float(np.sqrt(np.mean(np.square(decoded - weights, dtype=np.float64))))


def check(
    jitbench: Jitbench, rng: np.random.Generator, options: argparse.Namespace
) -> Iterator[Outcome]:
    ggml = Ggml(options.library)
    samples = sample_weights(rng, (256, 4096))
    for format in SCALAR_FORMATS:
        if format.gguf_type is None:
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
