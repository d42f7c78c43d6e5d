"""Writes a few valid inputs for the GGUF and .npy readers into CORPUS/gguf and CORPUS/npy."""

import sys
from pathlib import Path

import gguf
import numpy as np
from gguf_files import finish


def main(corpus: Path) -> None:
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


if __name__ == "__main__":
    main(Path(sys.argv[1]))
