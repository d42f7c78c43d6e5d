"""safetensors checkpoints: those of any scheme, and those that a packed model has saved."""

import json
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from .. import _c
from .._model import open_quietly
from ._filling import Filler
from ._layout import VERSION, to_weights
from ._modules import Packed
from ._threads import context

# Constants that older versions of transformers stored.
_OUTDATED = re.compile(
    r"\.inv_freq$|\.attn\.(masked_)?bias$|\.attention\.(masked_)?bias$|\.position_ids$"
)


def _renamer(model: Any) -> Callable[[str], str]:
    """From the names of a checkpoint to those of the model."""
    renamings = [
        step for step in get_model_conversion_mapping(model) if isinstance(step, WeightRenaming)
    ]
    children = dict(model.named_children())

    def rename(name: str) -> str:
        name = rename_source_key(name, renamings, [])[0]
        prefix = f"{model.base_model_prefix}."
        if name.split(".")[0] in children:
            return name
        return prefix + name if model.base_model_prefix in children else name.removeprefix(prefix)

    return rename


def _shards(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    if (folder / "model.safetensors").exists() or not index.exists():
        return sorted(folder.glob("model.safetensors")) or sorted(folder.glob("*.safetensors"))
    return [
        folder / name for name in sorted(set(json.loads(index.read_text())["weight_map"].values()))
    ]


class _Arrays(Mapping[str, torch.Tensor]):
    """Reads arrays one at a time, and leaves no file mapped."""

    def __init__(self, folder: Path) -> None:
        self._shard_of: dict[str, Path] = {}
        for shard in _shards(folder):
            with safe_open(shard, "pt") as file:
                self._shard_of |= dict.fromkeys(file.keys(), shard)

    def __iter__(self) -> Iterator[str]:
        return iter(self._shard_of)

    def __len__(self) -> int:
        return len(self._shard_of)

    def __contains__(self, name: object) -> bool:
        return name in self._shard_of

    def __getitem__(self, name: str) -> torch.Tensor:
        with safe_open(self._shard_of[name], "pt") as file:
            values: torch.Tensor = file.get_tensor(name)
            return values


def _note_unexpected(filler: Filler) -> None:
    ignored = filler.model._keys_to_ignore_on_load_unexpected or ()
    names = [
        name
        for name in filler.unexpected
        if not any(re.search(p, name) for p in (_OUTDATED, *ignored))
    ]
    if names:
        message = f"the model has no place for {len(names)} tensors, such as {names[0]}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)


def fill_from_checkpoint(filler: Filler, folder: Path) -> None:
    stored = open_quietly(folder)
    rename = _renamer(filler.model)
    is_quantized = any(not info.data for info in stored._tensors.values())
    arrays = _Arrays(folder)
    # A quantized layer has no data of its own. The largest come first, for a low peak of memory.
    for name, info in sorted(stored._tensors.items(), key=lambda item: -item[1].size):
        target = rename(name)
        if (
            not info.data
            or filler.is_expert(target)
            or (is_quantized and filler.is_vocabulary(target))
        ):
            filler.put_packed(target, stored.read(name, "panel", context=context()))
        else:
            filler.put_floats(target, arrays[name])
    _note_unexpected(filler)


def fill_from_saved(filler: Filler, folder: Path, version: int) -> None:
    if version > VERSION:
        raise _c.ArgumentError(f"{folder} was saved in version {version}; upgrade quantjit")
    rename = _renamer(filler.model)
    arrays = _Arrays(folder)
    for name in arrays:
        path, _, member = name.rpartition(".")
        if f"{path}.layout" not in arrays or member == "bias":
            filler.put_floats(rename(name), arrays[name])
        elif member == "weight":
            order = arrays.get(f"{path}.input_order")
            layout = bytes(arrays[f"{path}.layout"].numpy()).decode()
            filler.put_packed(rename(name), Packed(to_weights(arrays[name], layout, order)))
    _note_unexpected(filler)
