"""Times llama-bench with and without the plug-in, in interleaved rounds, and prints the medians."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gguf
import models
import numpy as np
from gguf_files import finish

LAUNCHER = Path(__file__).resolve().parents[2] / "build" / "quantjit-run"
# The shapes of Llama 3.2 1B.
BILLION = models.Architecture(
    width=2048, hidden=8192, layers=16, heads=32, key_heads=8, vocabulary=128256, tied=True
)
# Q4_K_M keeps these in Q6_K: the embeddings, and two matrices in half of the layers.
FINER = {"token_embd.weight"} | {
    f"blk.{layer}.{name}.weight"
    for layer in (0, 1, 4, 7, 10, 13, 14, 15)
    for name in ("attn_v", "ffn_down")
}


def write_random_q4_k_m(path: Path, architecture: models.Architecture, finer: set[str]) -> None:
    writer = architecture.writer(path)
    writer.add_tokenizer_model("none")
    rng = np.random.default_rng(1)
    for name, shape in architecture.shapes().items():
        if len(shape) == 1:
            writer.add_tensor(name, np.ones(shape, np.float32))
            continue
        if "gate_inp" in name:
            writer.add_tensor(name, models.random_matrix(rng, shape))
            continue
        kind = gguf.GGMLQuantizationType["Q6_K" if name in finer else "Q4_K"]
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // weights, size), np.uint8)
        # Scales that centre the weights on zero, at about a real model's size.
        if name in finer:
            blocks.view(np.float16)[..., -1] = 1.5e-5
        else:
            blocks.view(np.float16)[..., :2] = (1e-4, 7.5e-4)
        writer.add_tensor(name, blocks.reshape(*shape[:-1], -1), raw_dtype=kind)
    finish(writer)


def run(command: list[str]) -> tuple[str, float, float]:
    """Its output, its seconds and its peak resident MiB."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        said = errors.read()
        idle = "quantjit: attached" not in said or "served 0" in said
        if status != 0 or (command[0] == str(LAUNCHER) and idle):
            sys.exit(f"{' '.join(command)} failed, or ran without the plug-in:\n{said}")
        return output.read(), seconds, usage.ru_maxrss / 1024


def measure(command: list[str]) -> dict[str, float]:
    output, _, memory = run([*command, "-p", "512", "-n", "64"])
    prompt, generation = (test["avg_ts"] for test in json.loads(output))
    _, seconds, _ = run([*command, "-p", "0", "-n", "1", "--no-warmup"])
    return {
        "prompt, tokens/s": prompt,
        "generation, tokens/s": generation,
        "load and one token, s": seconds,
        "peak resident MiB": memory,
    }


def compare(command: list[str], rounds: int) -> None:
    stock: list[dict[str, float]] = []
    ours: list[dict[str, float]] = []
    for index in range(rounds):
        turns = [(stock, command), (ours, [str(LAUNCHER), *command])]
        for results, turn in turns[:: 1 if index % 2 else -1]:
            results.append(measure(turn))
    for figure in stock[0]:
        theirs, mine = ([result[figure] for result in results] for results in (stock, ours))
        ratios = [b / a for a, b in zip(theirs, mine, strict=True)]
        print(
            f"  {figure:22} stock {statistics.median(theirs):8.2f}"
            f"  quantjit {statistics.median(mine):8.2f}"
            f"  ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", help="one built with native SIMD")
    parser.add_argument("models", nargs="*", help="default: random Q4_K_M, 1.2 billion parameters")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        paths = options.models or [Path(folder) / "random-1.2B-Q4_K_M.gguf"]
        if not options.models:
            write_random_q4_k_m(paths[0], BILLION, FINER)
        for path in map(Path, paths):
            print(path.name)
            settings = ["-m", str(path), "-t", options.threads, "-r", "1", "-o", "json"]
            compare([options.llama_bench, *settings], options.rounds)


if __name__ == "__main__":
    main()
