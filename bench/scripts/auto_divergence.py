"""Holds the mode `auto` to its rule: in the plug-in, a model that llama-quantize wrote diverges
from its float original at most 3% more than under stock llama.cpp."""

import os
import sys
import tempfile
from pathlib import Path

from divergence import BUILD, Divergence, new_parser, run

LAUNCHER = os.environ.get("QUANTJIT_RUN", BUILD / "quantjit-run")
MOST_GROWTH = 1.03
TYPES = ("q2_k", "iq3_s", "q4_0", "iq4_xs", "q4_k_m", "q5_0", "q5_k_m", "q6_k", "q8_0")


def main() -> int:
    parser = new_parser(__doc__)
    parser.add_argument("--types", nargs="+", default=TYPES)
    parser.add_argument("--modes", nargs="+", default=("auto",))
    options = parser.parse_args()

    worst = 0.0
    with tempfile.TemporaryDirectory() as folder:
        divergence = Divergence(options, Path(folder))
        file = Path(folder) / "model.gguf"
        for name in options.types:
            quantize = (options.programs / "llama-quantize", "--imatrix", options.imatrix)
            run(*quantize, options.model, file, name, options.threads)
            stock = divergence.of(file)
            ratios = {
                mode: divergence.of(file, LAUNCHER, QUANTJIT_ACT=mode, QUANTJIT_REQUIRE="1") / stock
                for mode in options.modes
            }
            said = (f"{mode} {ratio - 1:+.1%}" for mode, ratio in ratios.items())
            print(f"{name}: stock {stock:.5f}", *said, sep="; ", flush=True)
            worst = max(worst, *ratios.values())
    return 0 if worst <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
