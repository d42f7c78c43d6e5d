"""safetensors checkpoints of any scheme."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .. import _c
from .._model import Model, open_quietly
from ._accounting import ONE_EXPERT, require_all_experts
from ._mlx import from_mlx_lm
from ._reading import Read, Tensors
from ._saved import Arrays
from ._tensor import PackedTensor
from ._threads import context

_INDEX = "model.safetensors.index.json"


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
        _shards(path)  # refuses any other JSON file
        return path
    if named := getattr(config, "transformers_weights", None):
        return path / Path(named).name
    usual = [path / name for name in ("model.safetensors", _INDEX) if (path / name).exists()]
    files = usual[:1] or sorted(path.glob("*.safetensors"))
    if len(files) != 1:
        fix = "download the index, or name one file" if files else "download its safetensors files"
        raise _c.FileError(f"{path} has neither model.safetensors nor {_INDEX}; {fix}")
    return files[0]


def _read_packed(stored: Model, name: str) -> torch.Tensor:
    weights = stored.read(name, "panel", context=context())
    if weights.input_order is not None and ONE_EXPERT.fullmatch(name):
        raise _c.ArgumentError(
            f"the expert {name} has its inputs reordered; use a checkpoint without act-order"
        )
    return PackedTensor.of([weights])


def read_checkpoint(weights: Path, config: Any) -> Tensors:
    stored, arrays = open_quietly(weights), Arrays(_shards(weights))
    require_all_experts(stored._tensors)
    # A quantized layer has no data of its own.
    layers = {name for name, info in stored._tensors.items() if not info.data}
    vocabulary = getattr(config.get_text_config(), "vocab_size", None)

    def reader(name: str, info: Any) -> Read:
        # Beside such layers, the largest floats stay as small as they are stored.
        is_large = info.dimensions == 2 and (info.outputs == vocabulary or ONE_EXPERT.match(name))
        if name in layers or (layers and is_large and name in stored):
            return partial(_read_packed, stored, name)
        return partial(arrays.__getitem__, name)

    reads = {name: reader(name, info) for name, info in stored._tensors.items()}
    unexplained = tuple(stored.unusable.keys() - layers)
    return Tensors(from_mlx_lm(reads, config.get_text_config().model_type), unexplained)
