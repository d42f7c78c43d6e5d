import ctypes
import os

from . import _c


class Format:
    """A checked descriptor: built in or on QUANTJIT_FORMAT_PATH, from a file, or from text."""

    def __init__(self, name: str) -> None:
        stored = _c.c_name(name)
        if "." in name or "/" in name:
            raise _c.ArgumentError(f"{name!r} is no format's name; for a file, use Format.load")
        self._adopt(_c.create("format", "qj_format_find", stored))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Format":
        return Format._of(_c.create("format", "qj_format_load", _c.existing_path(path)))

    @staticmethod
    def parse(descriptor: str | bytes) -> "Format":
        text = descriptor.encode() if isinstance(descriptor, str) else bytes(descriptor)
        return Format._of(_c.create("format", "qj_format_parse", text, len(text)))

    @staticmethod
    def _of(handle: _c.Handle) -> "Format":
        format = Format.__new__(Format)
        format._adopt(handle)
        return format

    def _adopt(self, handle: _c.Handle) -> None:
        info = _c.query(_c.FormatInfo, "qj_format_get_info", handle)
        self._handle = handle
        self.name: str = _c.text(info.name)
        self.descriptor: str = _c.text(info.descriptor)
        self.block_weights: int = info.block_weights
        self.block_bytes: int = info.block_bytes
        self.in_multiple: int = info.in_multiple
        self.fingerprint: int = info.fingerprint

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Format) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return self.fingerprint

    def __repr__(self) -> str:
        return f"<quantjit.Format {self.name}>"


def as_format(format: Format | str) -> Format:
    return format if isinstance(format, Format) else Format(format)


def formats() -> list[str]:
    """The names that `Format` knows."""
    names = _c.create("string", "qj_format_names")
    return _c.text(ctypes.string_at(names.address)).split()
