"""Compares the plug-in with stock on the tiny models that llama.cpp's test-llama-archs writes."""

import argparse
import array
import ctypes as c
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

LAUNCHER = Path(__file__).resolve().parents[3] / "build" / "quantjit-run"
# A prompt, and then two single tokens.
BATCHES = (37, 1, 1)
# Of the logits. Stock rounds activations to 8 bits, and sums an f16 cache in f16.
MOST_SQUARED_ERROR = 1e-3
# Threads, and the value of QUANTJIT_CHECK. Without the check, the logits must be the very same.
RUNS = ((1, 0), (3, 0), (8, 0), (3, 1))


class Opaque(c.Structure):
    """Room for any struct that llama.cpp returns by value, only to be given it again."""

    _fields_ = (("bytes", c.c_uint64 * 128),)


def write_logits(programs: Path, model: Path, threads: int) -> None:
    library = c.CDLL(str(programs / "libllama.so"), c.RTLD_GLOBAL)

    def call(name: str, result: Any, *arguments: object) -> Any:
        function = getattr(library, f"llama_{name}")
        function.restype = result
        value = function(*arguments)
        if result is c.c_void_p and not value:
            sys.exit(f"{name} failed")
        return c.c_void_p(value) if result is c.c_void_p else value

    call("backend_init", None)
    loaded = call(
        "model_load_from_file", c.c_void_p, bytes(model), call("model_default_params", Opaque)
    )
    context = call("init_from_model", c.c_void_p, loaded, call("context_default_params", Opaque))
    call("set_n_threads", None, context, threads, threads)
    vocabulary = call("vocab_n_tokens", c.c_int, call("model_get_vocab", c.c_void_p, loaded))
    for count in BATCHES:
        tokens = (c.c_int32 * count)(*((7 * i + count) % vocabulary for i in range(count)))
        if call("decode", c.c_int, context, call("batch_get_one", Opaque, tokens, count)) != 0:
            sys.exit("decode failed")
        logits = call("get_logits_ith", c.c_void_p, context, -1)
        sys.stdout.buffer.write(c.string_at(logits, 4 * vocabulary))


def compare(programs: Path, source: Path) -> tuple[str, str]:
    """The verdict, and its details."""

    def run(*command: object, **more: str) -> subprocess.CompletedProcess[bytes]:
        variables = os.environ | {"QUANTJIT_ACT": "f32", "QUANTJIT_VERBOSE": "1"} | more
        return subprocess.run(list(map(str, command)), env=variables, capture_output=True)

    model = source.with_suffix(".q8_0")
    logits = (sys.executable, __file__, programs, "--logits-of", model)
    run(programs / "llama-quantize", source, model, "Q8_0", "1")
    stock = run(*logits)
    if stock.returncode != 0:
        return "stock cannot run", ""
    results = [
        run(LAUNCHER, *logits, "--threads", threads, QUANTJIT_CHECK=str(checks))
        for threads, checks in RUNS
    ]
    for result in results:
        said = result.stderr.decode(errors="replace")
        served = re.search(r"served \d+ matmuls and (\d+) attention nodes", said)
        if result.returncode != 0 or served is None:
            return "FAILED", "; ".join(re.findall("quantjit: cannot.*", said)) or said[-300:]
    assert served is not None
    ours = results[0]
    if any(result.stdout != ours.stdout for result in results[1:3]):
        return "FAILED", "the logits depend on the threads"
    expected, actual = (array.array("f", result.stdout) for result in (stock, ours))
    error = sum((a - b) ** 2 for a, b in zip(expected, actual, strict=True))
    error /= sum(a**2 for a in expected)
    details = f"{error:.1e}; {served[0]}"
    if not error <= MOST_SQUARED_ERROR:
        return "FAILED", details
    if declined := re.search("cannot serve a node.*", said):
        return "declined", f"{details}; {declined[0]}"
    return "served" if int(served[1]) else "has no attention node", details


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("--logits-of", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=1, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.logits_of:
        write_logits(options.programs, options.logits_of, options.threads)
        return 0
    verdicts = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        writer = (options.programs / "test-llama-archs", "--seed", "1", "--out", folder)
        subprocess.run(writer, capture_output=True, check=True)
        sources = sorted(Path(folder).glob("*.gguf"))
        results = pool.map(lambda source: compare(options.programs, source), sources)
        for source, (verdict, details) in zip(sources, results, strict=True):
            print(f"{source.stem:32}{verdict}  {details}", flush=True)
            verdicts.append(verdict)
    print(*(f"{verdict}: {verdicts.count(verdict)}" for verdict in sorted(set(verdicts))), sep="; ")
    return 1 if "FAILED" in verdicts or "served" not in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
