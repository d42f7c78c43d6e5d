"""Reads the safetensors files that a packed model has saved."""

import mmap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers.core_model_loading import ConversionOps, WeightConverter

from .. import _c
from .._system import release_pages
from ._layers import ARRAYS, STEMS, Matrix, take_packed
from ._tensor import frozen

# In a file's metadata. Without it, transformers has given arrays the names of the checkpoint.
OWN_NAMES = "quantjit.names", "model"
_MOVED_AT_ONCE = 1 << 22


class Arrays(Mapping[str, torch.Tensor]):
    """Those of some files, each read when it is asked for."""

    def __init__(self, shards: Iterable[Path]) -> None:
        self._file_of: dict[str, Any] = {}
        self.has_own_names = False
        for shard in shards:
            file: Any = safe_open(shard, "pt", backend="pread")
            if twice := self._file_of.keys() & file.keys():
                raise _c.FileError(f"two shards hold {min(twice)}; remove the outdated one")
            self._file_of |= dict.fromkeys(file.keys(), file)
            self.has_own_names |= OWN_NAMES in (file.metadata() or {}).items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._file_of)

    def __len__(self) -> int:
        return len(self._file_of)

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._file_of[name].get_tensor(name)  # type: ignore[no-any-return]


def _moved(array: torch.Tensor) -> torch.Tensor:
    """To aligned memory. What has been copied of the file no longer counts as this process's."""
    copy = torch.empty_like(array)
    for target, source in zip(
        *(torch.split(own, _MOVED_AT_ONCE) for own in (copy, array)), strict=True
    ):
        target.copy_(source)
        lead = -source.data_ptr() % mmap.PAGESIZE
        size = max(source.nbytes - lead, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        release_pages(source.data_ptr() + lead, size)
    return copy


class Gather(WeightConverter):
    """Turns the arrays of each matrix into its parameter."""

    def __init__(self, matrices: Mapping[str, Matrix], act: str) -> None:
        stems = {stem for ways in STEMS.values() for stems in ways for stem in stems}
        sources = [stem + name for stem in stems for name in ARRAYS]
        super().__init__(sources, "weight", [ConversionOps])
        self.act = act
        # By a module's own name and a stem: the parameter of experts that they belong to.
        self.members = {
            (name.split(".")[-2], stem): matrix.member
            for name, matrix in matrices.items()
            for stems in STEMS[matrix.member]
            for stem in stems
            if stem
        }

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        *path, name = source_key.split(".")
        if name not in ARRAYS or not path:
            return source_key, None
        self._was_used = True
        if len(path) > 1 and (member := self.members.get((path[-2], f"{path[-1]}."))):
            return ".".join([*path[:-1], member]), f"{path[-1]}.{name}"
        return ".".join([*path, "weight"]), name

    def convert(self, layer_name: str, model: Any, **_: Any) -> dict[str, torch.Tensor]:
        arrays = {name: found[0] for name, found in self.materialize_tensors().items()}
        if arrays.keys() == {"weight"}:
            return {layer_name: arrays["weight"]}
        if not any(name.endswith("weight") for name in arrays):
            return {}  # It is tied, and its source has the bytes.
        path, _dot, member = layer_name.rpartition(".")
        arrays = {name: _moved(array) for name, array in arrays.items()}
        packed = take_packed(arrays, "", Matrix(model.get_submodule(path), member), self.act)
        if packed is None or arrays:
            raise _c.ArgumentError(f"the arrays of {layer_name} do not fit; save the model again")
        return {layer_name: frozen(packed)}
