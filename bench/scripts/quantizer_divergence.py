"""Compares the files that jitbench and llama-quantize make of a real model by default: their
sizes, and their mean KL divergence from the float model in llama.cpp."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

JITBENCH = Path(os.environ.get("JITBENCH", Path(__file__).parents[2] / "build" / "jitbench"))
MOST_GROWTH = 1.03


def run(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout + done.stderr


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("model", type=Path, help="a GGUF file in F16")
    parser.add_argument("imatrix", type=Path)
    parser.add_argument("text", type=Path, help="another than the importance matrix was made from")
    parser.add_argument("--formats", nargs="+", default=("q4_0", "q4_k", "q5_k", "iq4_xs"))
    parser.add_argument("--chunks", type=int, default=8, help="of 512 tokens")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()

    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        logits, file = Path(folder) / "logits", Path(folder) / "model.gguf"
        perplexity = (options.programs / "llama-perplexity", "--kl-divergence-base", logits)
        perplexity_options = ("-c", 512, "--chunks", options.chunks, "-t", options.threads)
        run(*perplexity, *perplexity_options, "-m", options.model, "-f", options.text)

        def measure(*quantize: object) -> tuple[float, int]:
            run(*quantize)
            said = run(*perplexity, *perplexity_options, "-m", file, "--kl-divergence")
            return float(re.findall(r"Mean +KLD: +(\S+)", said)[-1]), file.stat().st_size

        for name in options.formats:
            for weighing in ((), ("--imatrix", options.imatrix)):
                stock = options.programs / "llama-quantize"
                theirs = measure(stock, *weighing, options.model, file, name, options.threads)
                wanted = ("--format", name, "--threads", options.threads, *weighing)
                ours = measure(JITBENCH, "quantize", options.model, *wanted, "--out", file)
                print(
                    f"{name} {'with' if weighing else 'without'} importance: divergence "
                    f"{ours[0]:.5f} against {theirs[0]:.5f} ({ours[0] / theirs[0]:.2f}), "
                    f"size {ours[1] / theirs[1] - 1:+.1%}",
                    flush=True,
                )
                verdicts.append(ours[0] <= theirs[0] and ours[1] <= MOST_GROWTH * theirs[1])
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
