"""safetensors checkpoints: those of any scheme, and those that a packed model has saved."""

import json
import re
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

_INDEX = "model.safetensors.index.json"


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


def _shards(file: Path) -> list[Path]:
    if file.suffix != ".json":
        return [file]
    try:
        names = set(json.loads(file.read_text())["weight_map"].values())
        return [file.parent / name for name in sorted(names)]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _c.FileError(f"{file} is no index of shards; name the model's folder") from None


def find_weights(path: Path, config: Any) -> Path:
    """The file of arrays, or the index of shards, that a folder or one of its files stands for."""
    if series := re.fullmatch(r"(.*)-\d+-of-\d+\.safetensors", path.name):
        for index in map(path.with_name, (f"{series[1]}.safetensors.index.json", _INDEX)):
            if index.exists() and path in _shards(index):
                return index
        raise _c.FileError(f"{path} is a shard, but no index lists it; download the one that does")
    if not path.is_dir():
        return path
    if named := getattr(config, "transformers_weights", None):
        return path / Path(named).name
    usual = [path / name for name in ("model.safetensors", _INDEX) if (path / name).exists()]
    files = usual[:1] or sorted(path.glob("*.safetensors"))
    if len(files) != 1:
        fix = "download the index, or name one file" if files else "download its safetensors files"
        raise _c.FileError(f"{path} has neither model.safetensors nor {_INDEX}; {fix}")
    return files[0]


class _Arrays(Mapping[str, torch.Tensor]):
    """Reads arrays one at a time, and leaves no file mapped."""

    def __init__(self, weights: Path) -> None:
        self._shard_of: dict[str, Path] = {}
        for shard in _shards(weights):
            with safe_open(shard, "pt") as file:
                if twice := self._shard_of.keys() & file.keys():
                    raise _c.FileError(f"two shards hold {min(twice)}; remove the outdated one")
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


def _forget_head(filler: Filler, arrays: _Arrays) -> None:
    """Whoever asks for a bare model, as AutoModel does, has no use for the stored head."""
    prefix = f"{filler.model.base_model_prefix}."
    if filler.model.base_model is filler.model and any(name.startswith(prefix) for name in arrays):
        heads = {name.split(".")[0] for name in arrays if not name.startswith(prefix)}
        filler.unexpected = [name for name in filler.unexpected if name.split(".")[0] not in heads]


def fill_from_checkpoint(filler: Filler, weights: Path) -> None:
    stored = open_quietly(weights)
    rename = _renamer(filler.model)
    is_quantized = any(not info.data for info in stored._tensors.values())
    arrays = _Arrays(weights)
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
    _forget_head(filler, arrays)


def fill_from_saved(filler: Filler, weights: Path, version: int) -> None:
    if version > VERSION:
        raise _c.ArgumentError(f"{weights} was saved in version {version}; upgrade quantjit")
    rename = _renamer(filler.model)
    arrays = _Arrays(weights)
    for name in arrays:
        path, _, member = name.rpartition(".")
        if f"{path}.layout" not in arrays or member not in ("weight", "layout", "input_order"):
            filler.put_floats(rename(name), arrays[name])
        elif member == "weight":
            order = arrays.get(f"{path}.input_order")
            layout = bytes(arrays[f"{path}.layout"].numpy()).decode()
            filler.put_packed(rename(name), Packed(to_weights(arrays[name], layout, order)))
    _forget_head(filler, arrays)
