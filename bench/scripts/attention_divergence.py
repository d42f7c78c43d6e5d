"""Holds attention in the mode `auto` to that mode's rule. The weights are binary32, so only the
cache and attention's arithmetic make the model diverge from its run with an exact cache."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from auto_divergence import LAUNCHER, MOST_GROWTH
from divergence import run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("model", type=Path, help="a GGUF file in F16")
    parser.add_argument("text", type=Path)
    parser.add_argument("--caches", nargs="+", default=("f16", "q8_0", "q4_0"))
    parser.add_argument("--chunks", type=int, default=8, help="of 512 tokens")
    options = parser.parse_args()

    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        copy, logits = Path(folder) / "copy.gguf", Path(folder) / "logits"
        run(options.programs / "llama-quantize", options.model, copy, "F32")
        command = (
            *(options.programs / "llama-perplexity", "-m", copy, "--kl-divergence-base", logits),
            *("-c", 512, "--chunks", options.chunks),
        )
        run(*command, "-f", options.text, "-fa", "off", "-ctk", "f32", "-ctv", "f32")

        def measure(cache: str, *launcher: object) -> tuple[float, float]:
            trial = (*command, "--kl-divergence", "-fa", "on", "-ctk", cache, "-ctv", cache)
            said = run(*launcher, *trial, QUANTJIT_ACT="auto", QUANTJIT_REQUIRE="1")
            divergence, change = (
                float(re.findall(rf"{name} *: +([\d.-]+)", said)[-1])
                for name in ("Mean +KLD", "RMS Δp")
            )
            return divergence, change

        for cache in options.caches:
            stock, ours = measure(cache), measure(cache, LAUNCHER)
            print(
                f"{cache}: divergence {ours[0]:.6f} against {stock[0]:.6f}; "
                f"the right token's probability moves by {ours[1]:.3f}% against {stock[1]:.3f}%",
                flush=True,
            )
            # llama-perplexity prints six decimals.
            worst = max(worst, ours[0] / (stock[0] + 1e-6))
    return 0 if worst <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
