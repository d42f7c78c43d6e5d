import os
from collections.abc import Iterator, Mapping
from ctypes import c_void_p

import numpy as np

from . import _c
from ._format import Format, as_format
from ._weights import Weights


class Model(Mapping[str, Weights]):
    """The tensors of a memory-mapped GGUF model. Looking up one that cannot be used says why."""

    def __init__(
        self, path: str | os.PathLike[str], types: Mapping[int, Format | str] | None = None
    ) -> None:
        chosen = {number: as_format(format) for number, format in (types or {}).items()}
        choices = np.array([(n, format._handle.address) for n, format in chosen.items()], np.int64)
        options = _c.GgufOptions(types=choices.ctypes.data, type_count=len(choices))
        self._handle = _c.create("gguf", "qj_gguf_open", _c.c_string(os.fsencode(path)), options)
        self._dimensions: dict[str, int] = {}
        for index in range(_c.library.qj_gguf_tensor_count(c_void_p(self._handle.address))):
            info = _c.query(_c.TensorInfo, "qj_gguf_get_tensor_info", self._handle, index)
            self._dimensions[info.name.decode(errors="surrogateescape")] = info.dimensions

    def __getitem__(self, name: str) -> Weights:
        stored = _c.c_string(name.encode(errors="surrogateescape"))
        handle = _c.create("weights", "qj_gguf_weights", self._handle, stored)
        return Weights._of(handle, self._dimensions[name] > 2)

    def __contains__(self, name: object) -> bool:
        return name in self._dimensions

    def __iter__(self) -> Iterator[str]:
        return iter(self._dimensions)

    def __len__(self) -> int:
        return len(self._dimensions)


def load(path: str | os.PathLike[str], types: Mapping[int, Format | str] | None = None) -> Model:
    """Maps a GGUF file, or all parts of a split one. `types` says what clashing type ids mean."""
    return Model(path, types)
