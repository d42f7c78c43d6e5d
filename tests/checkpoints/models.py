"""Whole checkpoints in each scheme."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from libraries import Layer
from safetensors.torch import save_file


def write_checkpoint(
    model: Any, write: Callable[[torch.Tensor], Layer], folder: Path
) -> dict[str, torch.Tensor]:
    """Its linear layers go through `write`, and the rest is bf16. Gives all as it decodes."""
    arrays: dict[str, torch.Tensor] = {}
    decoded = {}
    config = model.config.to_dict() | {"architectures": [type(model).__name__], "dtype": "bfloat16"}
    for name, values in model.named_parameters():
        if name.endswith("_proj.weight"):
            layer = write(values.detach().float())
            arrays |= {
                name.removesuffix(".weight") + end: array for end, array in layer.arrays.items()
            }
            decoded[name] = layer.decoded.detach()
            config |= layer.config
        else:
            arrays[name] = decoded[name] = values.detach().bfloat16()
    folder.mkdir(parents=True, exist_ok=True)
    save_file(
        {name: array.contiguous() for name, array in arrays.items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )
    (folder / "config.json").write_text(json.dumps(config))
    return decoded
