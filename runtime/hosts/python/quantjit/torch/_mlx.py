"""mlx-lm stores a model's tensors in its own names and forms."""

import re
from functools import partial

import torch

from ._reading import Read

# In these types it swaps the axes of convolutions, and then has also added one to norms.
_CHANGED = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")
_NORM = re.compile(r"(_layernorm|model\.norm|\.[qk]_norm)\.weight$")


def _swapped(read: Read) -> torch.Tensor:
    return read().mT.contiguous()


def _less_one(read: Read) -> torch.Tensor:
    return read().float() - 1


def from_mlx_lm(reads: dict[str, Read], model_type: str) -> dict[str, Read]:
    """Those of any other checkpoint stay as they are."""
    convolutions = (read() for name, read in reads.items() if name.endswith(".conv1d.weight"))
    is_changed = model_type in _CHANGED and any(own.shape[-1] == 1 for own in convolutions)
    changed = {}
    for stored, read in reads.items():
        name = stored.replace(".switch_mlp.", ".experts.")
        if is_changed:
            name = name.removeprefix("language_model.")
            if name.endswith(".conv1d.weight"):
                read = partial(_swapped, read)
            elif _NORM.search(name):
                read = partial(_less_one, read)
        # A second tensor of one name keeps its own, for which the model then has no place.
        changed[stored if name in reads else name] = read
    return changed
