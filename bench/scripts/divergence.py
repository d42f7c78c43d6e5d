"""The KL divergence of a GGUF file from its float original, by llama-perplexity."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

BUILD = Path(__file__).parents[2] / "build"


def run(*command: object, **variables: str) -> str:
    done = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | variables,
    )
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout + done.stderr


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("model", type=Path, help="a GGUF file in F16")
    parser.add_argument("imatrix", type=Path)
    parser.add_argument("text", type=Path, help="another than the importance matrix was made from")
    parser.add_argument("--chunks", type=int, default=8, help="of 512 tokens")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    return parser


class Divergence:
    """Keeps the logits of the original in `folder`."""

    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.command = (
            *(options.programs / "llama-perplexity", "--kl-divergence-base", folder / "logits"),
            *("-c", 512, "--chunks", options.chunks, "-t", options.threads),
        )
        run(*self.command, "-m", options.model, "-f", options.text)

    def of(self, file: Path, *launcher: object, **variables: str) -> float:
        said = run(*launcher, *self.command, "-m", file, "--kl-divergence", **variables)
        return float(re.findall(r"Mean +KLD: +(\S+)", said)[-1])
