import os
import warnings
from collections.abc import Iterator, Mapping
from ctypes import c_void_p
from typing import Any

import numpy as np

from . import _c
from ._format import Format, as_format
from ._metadata import Metadata
from ._weights import Weights


class Model(Mapping[str, Weights]):
    """The tensors of a memory-mapped GGUF model. `unusable` says why any others are left out."""

    def __init__(
        self, path: str | os.PathLike[str], types: Mapping[int, Format | str] | None = None
    ) -> None:
        chosen = {number: as_format(format) for number, format in (types or {}).items()}
        choices = np.array([(n, format._handle.address) for n, format in chosen.items()], np.int64)
        options = _c.GgufOptions(types=_c.address_of(choices), type_count=len(choices))
        self._handle = _c.create("gguf", "qj_gguf_open", _c.existing_path(path), options)
        self.metadata: Mapping[str, Any] = Metadata(self._handle)
        self._dimensions: dict[str, int] = {}
        self._stored_dimensions: dict[str, int] = {}
        self.unusable: dict[str, str] = {}
        for index in range(_c.library.qj_gguf_tensor_count(c_void_p(self._handle.address))):
            info = _c.query(_c.TensorInfo, "qj_gguf_get_tensor_info", self._handle, index)
            name = info.name.decode(errors="surrogateescape")
            self._stored_dimensions[f"{name}:stored"] = info.dimensions
            if info.problem is None:
                self._dimensions[name] = info.dimensions
            else:
                self.unusable[name] = _c.text(info.problem)
        if self.unusable:
            name, problem = next(iter(self.unusable.items()))
            message = f"{len(self.unusable)} tensors cannot be used, such as {name!r}: {problem}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def __getitem__(self, name: str) -> Weights:
        handle = _c.create("weights", "qj_gguf_weights", self._handle, _c.c_name(name))
        dimensions = self._dimensions if name in self._dimensions else self._stored_dimensions
        return Weights._of(handle, dimensions[name] > 2)

    # A Mapping compares its values, and each lookup gives a new view.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __contains__(self, name: object) -> bool:
        return name in self._dimensions

    def __iter__(self) -> Iterator[str]:
        return iter(self._dimensions)

    def __len__(self) -> int:
        return len(self._dimensions)


def load(path: str | os.PathLike[str], types: Mapping[int, Format | str] | None = None) -> Model:
    """Maps a GGUF file, or all parts of a split one. `types` says what clashing type ids mean."""
    return Model(path, types)
