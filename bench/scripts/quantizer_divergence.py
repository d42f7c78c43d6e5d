"""Compares the files that jitbench and llama-quantize make of a real model by default: their
sizes, and their mean KL divergence from the float model in llama.cpp."""

import os
import sys
import tempfile
from pathlib import Path

from divergence import BUILD, Divergence, new_parser, run

JITBENCH = Path(os.environ.get("JITBENCH", BUILD / "jitbench"))
MOST_GROWTH = 1.03


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--formats", nargs="+", default=("q4_0", "q4_k", "q5_k", "iq4_xs"))
    options = parser.parse_args()

    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        divergence = Divergence(options, Path(folder))
        file = Path(folder) / "model.gguf"

        def measure(*quantize: object) -> tuple[float, int]:
            run(*quantize)
            return divergence.of(file), file.stat().st_size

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
