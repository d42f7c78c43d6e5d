"""Compares the perplexity of a real model from jitbench with that from llama-quantize --pure."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from fidelity import LAUNCHER, run

JITBENCH = LAUNCHER.with_name("jitbench")
TOLERANCE = 0.01


def perplexity(options: argparse.Namespace, model: Path) -> float:
    program = options.programs / "llama-perplexity"
    said = run(LAUNCHER, program, "-m", model, "-f", options.text, "-c", "512")
    return float(re.findall(r"PPL = (\S+)", said)[-1])


def compare(options: argparse.Namespace, name: str, weighed: bool, model: Path) -> bool:
    importance = ("--imatrix", options.imatrix) if weighed else ()
    # --pure alone lets a fork give the embeddings another type.
    pure = (
        "--pure",
        "--token-embedding-type",
        name.replace("_k", "_K") if name[0] == "q" else name,
    )
    run(options.quantizer, *pure, *importance, options.model, model, name.upper())
    theirs = perplexity(options, model)
    run(JITBENCH, "quantize", options.model, "--format", name, *importance, "--out", model)
    ours = perplexity(options, model)
    label = f"{name} {'with' if weighed else 'without'} importance"
    print(
        f"{label}: {ours:.3f}, llama-quantize {theirs:.3f} ({ours / theirs - 1:+.2%})", flush=True
    )
    return ours / theirs - 1 <= TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("quantizer", type=Path, help="a llama-quantize that knows the formats")
    parser.add_argument("model", type=Path, help="a GGUF file in F16")
    parser.add_argument("imatrix", type=Path)
    parser.add_argument("text", type=Path, help="another than the importance matrix was made from")
    parser.add_argument("--formats", nargs="+", default=("q4_k", "q5_k", "iq4_xs"))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [
            compare(options, name, weighed, Path(folder) / "model.gguf")
            for name in options.formats
            for weighed in (False, True)
        ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
