"""Writes a few valid inputs into the folders checkpoint, gguf and npy of CORPUS."""

import sys
from pathlib import Path

import gguf
import numpy as np
from gguf_files import FIRST_CARRIED_TYPE, FORMATS_KEY, add_blocks, finish

CHECKPOINTS = Path(__file__).resolve().parents[1] / "data" / "golden" / "checkpoints"
BUILT_IN = Path(__file__).resolve().parents[2] / "formats" / "builtin"


def main(corpus: Path) -> None:
    for folder in CHECKPOINTS.iterdir():
        parts = ((folder / name).read_bytes() for name in ("config.json", "model.safetensors"))
        (corpus / "checkpoint" / folder.name).write_bytes(b"\0".join(parts))
    values = np.arange(2 * 3 * 32, dtype=np.float32).reshape(2, 3, 32)
    for index, array in enumerate((values, values[0].T.astype(">f8"), values[0, 0].astype("f2"))):
        np.save(corpus / "npy" / f"seed{index}.npy", array)
    for name in ("F16", "Q4_0", "Q8_0"):
        kind = gguf.GGMLQuantizationType[name]
        writer = gguf.GGUFWriter(corpus / "gguf" / f"{name}.gguf", "llama")
        writer.add_array("tokens", ["a", "bc"])
        writer.add_custom_alignment(8)
        writer.add_uint16("split.count", 1)
        writer.add_tensor("experts", gguf.quantize(values, kind), raw_dtype=kind)
        writer.add_tensor("bias", values[0, 0, :3])
        finish(writer)
    for name, row_bytes in (("q4_0", 144), ("iq4_kss", 132), ("iq2_kt", 72)):
        writer = gguf.GGUFWriter(corpus / "gguf" / f"carried-{name}.gguf", "llama")
        writer.add_array(FORMATS_KEY, [(BUILT_IN / f"{name}.toml").read_text()])
        add_blocks(writer, "own", (1, 256), FIRST_CARRIED_TYPE, np.ones(row_bytes, np.uint8))
        add_blocks(writer, "woven", (8, 32), 202, np.ones(144, np.uint8))
        finish(writer)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
