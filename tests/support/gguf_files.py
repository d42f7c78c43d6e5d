"""GGUF files, as gguf-py writes them."""

from pathlib import Path
from typing import Any

import gguf
from numpy.typing import NDArray

FORMATS_KEY = "quantjit.formats.v1"
FIRST_CARRIED_TYPE = 0x514A0000


def add_blocks(
    writer: gguf.GGUFWriter, name: str, shape: tuple[int, ...], type_id: int, blocks: NDArray[Any]
) -> None:
    """For a type that gguf-py need not know."""
    writer.add_tensor(name, blocks.view("i1").ravel())
    info: Any = writer.tensors[-1][name]
    info.shape, info.dtype = shape, type_id


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_gguf(path: Path, kind: gguf.GGMLQuantizationType | None, **tensors: NDArray[Any]) -> Path:
    """The arrays hold blocks of `kind`, or without one, numbers of their own type."""
    writer = gguf.GGUFWriter(path, "llama")
    for name, array in tensors.items():
        writer.add_tensor(name, array, raw_dtype=kind)
    finish(writer)
    return path
