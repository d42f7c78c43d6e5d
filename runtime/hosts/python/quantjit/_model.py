import mmap
import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from . import _c
from ._context import Context, default_context
from ._format import Format, as_format
from ._metadata import Metadata
from ._system import release_pages
from ._weights import Order, Weights, _order_number, prepack


def _is_checkpoint(path: str | os.PathLike[str]) -> bool:
    return os.path.isdir(path) or os.fsdecode(path).endswith((".safetensors", ".json"))


def _open_gguf(path: bytes, types: Mapping[int, Format | str]) -> _c.Handle:
    chosen = {number: as_format(format) for number, format in types.items()}
    choices = np.array([(n, format._handle.address) for n, format in chosen.items()], np.int64)
    options = _c.GgufOptions(types=_c.address_of(choices), type_count=len(choices))
    return _c.create("gguf", "qj_gguf_open", path, options)


class Model(Mapping[str, Weights]):
    """The tensors of a GGUF model or of a safetensors checkpoint, which is memory-mapped.

    `unusable` says why any others are left out.
    """

    def __init__(
        self, path: str | os.PathLike[str], types: Mapping[int, Format | str] | None = None
    ) -> None:
        self._open(path, types)
        if self.unusable:
            name, problem = next(iter(self.unusable.items()))
            message = f"{len(self.unusable)} tensors cannot be used, such as {name!r}: {problem}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _open(self, path: str | os.PathLike[str], types: Mapping[int, Format | str] | None) -> None:
        stored_path = _c.existing_path(path)
        self._kind = "checkpoint" if _is_checkpoint(path) else "gguf"
        self.metadata: Mapping[str, Any] = {}
        if self._kind == "gguf":
            self._handle = _open_gguf(stored_path, types or {})
            self.metadata = Metadata(self._handle)
        elif types:
            raise _c.ArgumentError("types is for a GGUF model; leave it out")
        else:
            self._handle = _c.create("checkpoint", "qj_checkpoint_open", stored_path)

        self._tensors: dict[str, _c.Struct] = {}
        self.unusable: dict[str, str] = {}
        for index in range(_c.result_of(f"qj_{self._kind}_tensor_count", self._handle)):
            info = _c.query(_c.TensorInfo, f"qj_{self._kind}_get_tensor_info", self._handle, index)
            name = info.name.decode(errors="surrogateescape")
            self._tensors[name] = info
            if info.problem is not None:
                self.unusable[name] = _c.text(info.problem)

    def read(
        self, name: str, order: Order = "row-major", *, context: Context | None = None
    ) -> Weights:
        """A tensor in that order, into which a checkpoint's layer is imported straight."""
        arguments: tuple[object, ...] = self._handle, _c.c_name(name)
        if self._kind == "checkpoint":
            arguments += _order_number(order), (context or default_context())._handle
        handle = _c.create("weights", f"qj_{self._kind}_weights", *arguments)
        info = self._tensors[name if name in self._tensors else name.removesuffix(":stored")]
        weights = Weights._of(handle, info.dimensions > 2)
        return weights if weights.order == order else prepack(weights, order, context=context)

    def _release(self, name: str) -> None:
        """For a tensor that has been copied: its pages no longer count as this process's memory."""
        info = self._tensors[name]
        lead = info.data % mmap.PAGESIZE
        release_pages(info.data - lead, lead + info.size)

    def __getitem__(self, name: str) -> Weights:
        return self.read(name)

    # A Mapping compares its values, and each lookup gives a new view.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __contains__(self, name: object) -> bool:
        return name in self._tensors and name not in self.unusable

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._tensors if name not in self.unusable)

    def __len__(self) -> int:
        return len(self._tensors) - len(self.unusable)


def load(path: str | os.PathLike[str], types: Mapping[int, Format | str] | None = None) -> Model:
    """Maps a GGUF model or a safetensors checkpoint, with all its parts.

    `types` says what clashing type ids mean in a GGUF model.
    """
    return Model(path, types)


def open_quietly(
    path: str | os.PathLike[str], types: Mapping[int, Format | str] | None = None
) -> Model:
    """For a caller that deals with unusable tensors itself."""
    model = Model.__new__(Model)
    model._open(path, types)
    return model
