"""The metadata of a GGUF model, as Python's own values."""

import ctypes
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from . import _c

_STRING, _LIST = 8, 9
# By qj_value_type.
_NUMBER_CODES = "BbHhIif?  Qqd"


def _read_items(data: bytes, start: int, kind: int, count: int) -> tuple[list[Any], int]:
    """Also gives where they end. The library has checked all lengths."""
    if kind not in (_STRING, _LIST):
        layout = f"<{count}{_NUMBER_CODES[kind]}"
        return list(struct.unpack_from(layout, data, start)), start + struct.calcsize(layout)
    items: list[Any] = []
    for _ in range(count):
        if kind == _STRING:
            end = start + 8 + struct.unpack_from("<Q", data, start)[0]
            items.append(data[start + 8 : end].decode(errors="surrogateescape"))
        else:
            inner, end = _read_items(data, start + 12, *struct.unpack_from("<IQ", data, start))
            items.append(inner)
        start = end
    return items, start


class Metadata(Mapping[str, Any]):
    """Numbers, bools, strings and lists of them, each read when it is asked for."""

    def __init__(self, file: _c.Handle) -> None:
        self._file = file
        self._keys: dict[str, _c.Struct] = {}
        for index in range(_c.result_of("qj_gguf_key_count", file)):
            info = _c.query(_c.KeyInfo, "qj_gguf_get_key_info", file, index)
            self._keys.setdefault(info.name.decode(errors="surrogateescape"), info)

    def __getitem__(self, key: str) -> Any:
        info = self._keys[key]
        items, _ = _read_items(ctypes.string_at(info.data, info.size), 0, info.type, info.count)
        return items if info.is_list else items[0]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
