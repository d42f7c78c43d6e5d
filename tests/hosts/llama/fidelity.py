"""Checks the plug-in on a pretrained model: tokens in f32 mode, and perplexity in i8 mode."""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

LAUNCHER = Path(__file__).resolve().parents[3] / "build" / "quantjit-run"
RECIPES = ("Q5_1", "Q5_0", "Q4_K_M", "Q5_K_M", "Q8_0")
PROMPTS = (
    "The lighthouse keeper opened the door and",
    "In 1969, the first people to walk on the Moon",
    "def fibonacci(n):\n    ",
    "To bake bread at home, you will need",
    "The committee met on Tuesday to discuss why the river had flooded twice that spring, and",
)
TOKENS = 64
# A tie this close between the two best logits may fall either way.
TIE = 0.01
PERPLEXITY_TOLERANCE = 0.005


def run(*command: str | Path, **variables: str) -> str:
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, check=False)
    said = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode != 0:
        sys.exit(f"{command[0]} failed:\n{said[-3000:]}")
    return said


def require_service(said: str) -> None:
    if not re.search(r"quantjit: served [1-9]", said):
        sys.exit(f"the plug-in served nothing:\n{said[-3000:]}")


def last_row(said: str) -> tuple[float, float]:
    """The mean divergence, and the percentage of best tokens that agree.

    llama.cpp logs on a thread, and may exit before its summary.
    """
    means = re.findall(r"(\S+) ±", re.findall(r"^ +\d+ .*%$", said, re.MULTILINE)[-1])
    return abs(float(means[2])), float(means[4])


def complete(port: int, prompt: str) -> list[dict[str, Any]]:
    """For each greedy token, its id and the two best candidates. Waits for the server to start."""
    settings = {"prompt": prompt, "n_predict": TOKENS, "temperature": 0, "n_probs": 2}
    settings |= {"ignore_eos": True, "cache_prompt": False}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/completion",
        json.dumps(settings).encode(),
        {"Content-Type": "application/json"},
    )
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for _ in range(300):
        try:
            with without_proxy.open(request) as response:
                return list(json.load(response)["completion_probabilities"])
        except OSError:
            time.sleep(0.2)
    sys.exit("llama-server did not answer")


def generate(command: list[str | Path], model: Path) -> tuple[list[list[dict[str, Any]]], str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # A cache of 16-bit floats would magnify differences in the last bit.
    options = f"--host 127.0.0.1 --port {port} -c 256 -np 1 -fa off -ctk f32 -ctv f32".split()
    variables = os.environ | {"QUANTJIT_ACT": "f32", "QUANTJIT_VERBOSE": "1"}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        with subprocess.Popen(
            [*command, "-m", model, *options], env=variables, stdout=log, stderr=log
        ) as server:
            try:
                completions = [complete(port, prompt) for prompt in PROMPTS]
            finally:
                server.terminate()
        log.seek(0)
        return completions, log.read()


def check_tokens(programs: Path, model: Path) -> bool:
    dequantized = model.with_name("dequantized.gguf")
    run(programs / "llama-quantize", "--allow-requantize", model, dequantized, "F32")
    expected, _ = generate([programs / "llama-server"], dequantized)
    actual, said = generate([LAUNCHER, programs / "llama-server"], model)
    require_service(said)
    equal, passed = 0, True
    for prompt, theirs, ours in zip(PROMPTS, expected, actual, strict=True):
        for position, (their, our) in enumerate(zip(theirs, ours, strict=False)):
            if their["id"] != our["id"]:
                best, second = (candidate["logprob"] for candidate in their["top_logprobs"])
                print(f"  {prompt!r} differs at token {position}; logit gap {best - second:.1e}")
                passed &= best - second < TIE
                break
            equal += 1
    print(f"  f32: {equal} of {sum(map(len, expected))} tokens equal the dequantized model's")
    return passed


def check_perplexity(programs: Path, model: Path, text: Path) -> bool:
    command = (programs / "llama-perplexity", "-m", model, "-f", text, "-c", "512")
    outputs = run(*command), run(LAUNCHER, *command, QUANTJIT_ACT="i8", QUANTJIT_VERBOSE="1")
    require_service(outputs[1])
    stock, ours = (float(re.findall(r"PPL = (\S+)", said)[-1]) for said in outputs)
    print(f"  i8: perplexity {ours:.3f}, stock {stock:.3f} ({ours / stock - 1:+.2%})", flush=True)
    return abs(ours / stock - 1) <= PERPLEXITY_TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("model", type=Path, help="a GGUF file in F16 or F32")
    parser.add_argument("text", type=Path, help="for perplexity; under 20,000 tokens, it is noisy")
    parser.add_argument("--recipes", nargs="+", default=RECIPES)
    options = parser.parse_args()
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "quantized.gguf"
        for recipe in options.recipes:
            print(recipe)
            run(options.programs / "llama-quantize", options.model, model, recipe)
            passed &= check_tokens(options.programs, model)
            passed &= check_perplexity(options.programs, model, options.text)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
