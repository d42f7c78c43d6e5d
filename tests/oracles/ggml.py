"""ggml's quantizer and its matrix product, through ctypes."""

import ctypes
import os
import resource
from pathlib import Path

import numpy as np
from harness import FIRST_FOREIGN_TYPE, Bytes, Floats, Format

F32 = 0


class ContextParameters(ctypes.Structure):
    _fields_ = [("size", ctypes.c_size_t), ("memory", ctypes.c_void_p), ("no_data", ctypes.c_bool)]


class Ggml:
    def __init__(self, library: Path) -> None:
        self._library = ctypes.CDLL(str(library.resolve()))
        self._is_ik = hasattr(self._library, "iqk_repack_tensor")

    def knows(self, format: Format) -> bool:
        if format.gguf_type is None or (format.gguf_type >= FIRST_FOREIGN_TYPE and not self._is_ik):
            return False
        # In a child, since ggml aborts or reads past its table for an id that is newer than it.
        if (child := os.fork()) == 0:
            os.close(2)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            name = self._call("type_name", format.gguf_type)
            os._exit(name == 0 or ctypes.string_at(name).lower() != format.name.encode())
        return os.waitpid(child, 0)[1] == 0

    def _call(self, name: str, *arguments: int | ContextParameters) -> int:
        function = self._library[f"ggml_{name}"]
        function.restype = ctypes.c_int64
        return int(function(*(ctypes.c_int64(a) if isinstance(a, int) else a for a in arguments)))

    def quantize(self, format: Format, weights: Floats) -> Bytes:
        """Without an importance matrix, or with a flat one where ggml insists."""
        assert format.gguf_type is not None
        n, k = weights.shape
        row_bytes = format.header_bytes + k // format.block_weights * format.block_bytes
        blocks = np.zeros((n, row_bytes), dtype=np.uint8)
        flat = np.ones(k, np.float32)
        written = self._call(
            "quantize_chunk",
            format.gguf_type,
            weights.ctypes.data,
            blocks.ctypes.data,
            0,
            n,
            k,
            flat.ctypes.data if format.has_grid else 0,
            0,  # ik_llama.cpp takes more options
        )
        assert written == blocks.size, f"this ggml gives {format.name}'s id to another format"
        return blocks

    def matmul(self, format: Format, blocks: Bytes, x: Floats, repacked: bool = False) -> Floats:
        """Needs the library of the CPU backend. Only ik_llama.cpp's is asked to repack."""
        assert format.gguf_type is not None
        context = self._call("init", ContextParameters(1 << 26, None, False))
        operands = []
        for kind, array in ((format.gguf_type, blocks), (F32, x)):
            operands.append(self._call("new_tensor_2d", context, kind, x.shape[1], len(array)))
            ctypes.memmove(self._call("get_data", operands[-1]), array.ctypes.data, array.nbytes)
        if repacked and self._is_ik:
            self._library.iqk_repack_tensor(ctypes.c_void_p(operands[0]))
        product, graph = self._call("mul_mat", context, *operands), self._call("new_graph", context)
        self._call("build_forward_expand", graph, product)
        self._call("graph_compute_with_ctx", context, graph, 1)
        y = np.empty((len(x), len(blocks)), np.float32)
        ctypes.memmove(y.ctypes.data, self._call("get_data", product), y.nbytes)
        self._call("free", context)
        return y
