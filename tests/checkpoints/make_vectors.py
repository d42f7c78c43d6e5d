"""Writes tests/data/golden/checkpoints again: for each scheme, or each that is named, a layer
and what its library decodes."""

import json
import sys
from pathlib import Path

import torch
from libraries import SCHEMES
from safetensors.torch import save_file

GOLDEN = Path(__file__).resolve().parents[1] / "data" / "golden" / "checkpoints"
SHAPE = (32, 192)
# To keep the files small, these rows of the decoded weights stand for all.
KEPT_ROWS = slice(None, None, 5)


def main() -> None:
    for name in sys.argv[1:] or SCHEMES:
        write = SCHEMES[name]
        torch.manual_seed(1)
        # bitsandbytes needs over 256 blocks for a second nested scale.
        shape = (SHAPE[0] * (3 if "nested" in name else 1), SHAPE[1])
        layer = write(torch.randn(shape) * torch.rand(shape[0], 1) * (0.1 + torch.rand(shape[1])))
        arrays = {f"layer{suffix}": array.contiguous() for suffix, array in layer.arrays.items()}
        decoded = layer.decoded.detach().reshape(shape)[KEPT_ROWS].contiguous()
        (GOLDEN / name).mkdir(parents=True, exist_ok=True)
        save_file(arrays | {"decoded": decoded}, GOLDEN / name / "model.safetensors")
        (GOLDEN / name / "config.json").write_text(json.dumps(layer.config) + "\n")


if __name__ == "__main__":
    main()
