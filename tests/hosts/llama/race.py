"""Times llama-bench with and without the plug-in, in interleaved rounds, and prints the medians.

QUANTJIT_PREPACK and the plug-in's other variables apply.
"""

import argparse
import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import speed_models

LAUNCHER = Path(__file__).resolve().parents[3] / "build" / "quantjit-run"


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
        idle = "quantjit: attached" not in said or "served 0 matmuls and 0" in said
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


def compare(commands: dict[str, list[str]], rounds: int) -> None:
    results: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for index in range(rounds):
        for name in list(commands)[:: 1 if index % 2 else -1]:
            results[name].append(measure(commands[name]))
    ours = results.pop("quantjit")
    for figure in ours[0]:
        mine = [result[figure] for result in ours]
        line = f"  {figure:22} quantjit {statistics.median(mine):8.2f}"
        for name, theirs in results.items():
            values = [result[figure] for result in theirs]
            ratios = [a / b for a, b in zip(mine, values, strict=True)]
            line += f"  {name} {statistics.median(values):8.2f} ({statistics.median(ratios):.2f}x,"
            line += f" {min(ratios):.2f} to {max(ratios):.2f})"
        print(line, flush=True)


@contextlib.contextmanager
def rpc_server(*command: str) -> Iterator[list[str]]:
    """Gives the options that put a whole model on it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    arguments = [*command, "--host", "127.0.0.1", "--port", port]
    with subprocess.Popen(
        arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            time.sleep(2)
            yield ["--rpc", f"127.0.0.1:{port}", "-ngl", "99", "-t", "1"]
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", help="one built with native SIMD")
    parser.add_argument("model", nargs="?", help="default: random weights, as the next three say")
    parser.add_argument("--shape", choices=speed_models.SHAPES, default="llama-3.2-1b")
    parser.add_argument("--recipe", choices=speed_models.RECIPES, default="Q4_K_M")
    parser.add_argument("--times", type=int, default=1, help="so many times the layers")
    parser.add_argument("--rpc", metavar="SERVER", help="race two of these servers instead")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
        path = Path(options.model or f"{folder}/model.gguf")
        if not options.model:
            speed_models.write_model(path, options.shape, options.recipe, options.times)
        stock = [options.llama_bench, "-m", str(path), "-r", "1", "-o", "json"]
        threads = ["-t", options.threads]
        if options.rpc:
            commands = {
                name: stock + servers.enter_context(rpc_server(*prefix, options.rpc, *threads))
                for name, prefix in (("stock", []), ("quantjit", [str(LAUNCHER)]))
            }
        else:
            commands = {
                "stock": [*stock, *threads],
                "without repacking": [*stock, *threads, "--repack", "0"],
                "quantjit": [str(LAUNCHER), *stock, *threads],
            }
        compare(commands, options.rounds)


if __name__ == "__main__":
    main()
