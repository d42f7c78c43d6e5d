"""Times a long prompt, and generation after it, in interleaved rounds, and prints the medians.

From 4,096 tokens on, one run of llama-bench gives both: the prompt takes what is left of the run's
time, without the generation and without the time of a run that only loads.
"""

import argparse
import itertools
import json
import statistics
import tempfile
from pathlib import Path

from race import LAUNCHER, run
from speed_models import SHAPES, write_model

GENERATED = 48
# A shorter prompt would drown in the noise of the load.
LONG_PROMPT = 4096


def speed_in(output: str) -> float:
    return float(json.JSONDecoder().raw_decode(output, output.index("["))[0][0]["avg_ts"])


def measure(engine: str, command: list[str], depth: int) -> tuple[float, float]:
    """Tokens a second in the prompt, and in generation."""
    if engine == "ik_llama.cpp":
        command = [*command, "-rtr", "1", "-w", "0"]
        test = ["-p", "0", "-n", "0", "-gp", f"{depth},{GENERATED}"]
    else:
        command = [*command, "--no-warmup"]
        test = ["-p", "0", "-n", str(GENERATED), "-d", str(depth)]
    output, seconds, _ = run([*command, *test])
    generation = speed_in(output)
    if depth < LONG_PROMPT:
        return speed_in(run([*command, "-n", "0", "-p", str(depth)])[0]), generation
    _, loading, _ = run([*command, "-n", "1", "-p", "0"])
    return depth / (seconds - loading - GENERATED / generation), generation


def race(engines: dict[str, list[str]], settings: list[str], depth: int, rounds: int) -> None:
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in engines}
    for index in range(rounds):
        for name in list(engines)[:: 1 if index % 2 else -1]:
            results[name].append(measure(name, [*engines[name], *settings], depth))
    for name, own in results.items():
        line = f"  {name:13}"
        for figure, label in enumerate(("prompt", "generation")):
            ratios = [a[figure] / b[figure] for a, b in zip(results["quantjit"], own, strict=True)]
            line += f"  {label} {statistics.median(result[figure] for result in own):7.1f}"
            if name != "quantjit":
                spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
                line += f" (quantjit {statistics.median(ratios):.2f}x, {spread})"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", help="llama.cpp's, built with native SIMD")
    parser.add_argument("--ik", help="ik_llama.cpp's llama-bench")
    parser.add_argument("--without-stock", action="store_true", help="it is slow with q8_0")
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES)[1:])
    parser.add_argument("--caches", nargs="+", default=["f16", "q8_0"])
    parser.add_argument("--depths", nargs="+", type=int, default=[8192])
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    engines = {} if options.without_stock else {"stock": [options.llama_bench]}
    engines["quantjit"] = [str(LAUNCHER), options.llama_bench]
    if options.ik:
        engines["ik_llama.cpp"] = [options.ik]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        for model in options.models:
            write_model(path, model)
            for cache, depth in itertools.product(options.caches, options.depths):
                print(f"{model}, {cache} cache, {depth} tokens", flush=True)
                settings = f"-t {options.threads} -fa 1 -ctk {cache} -ctv {cache} -r 1 -o json"
                race(engines, ["-m", str(path), *settings.split()], depth, options.rounds)


if __name__ == "__main__":
    main()
