"""Runs FLASH_ATTN_EXT nodes on ggml, first alone and then with the plug-in, and compares them."""

import ctypes as c
import sys

import gguf
import numpy as np
from graphs import F8_E4M3, RNG, Ggml, Type, cap_memory, floats, use_reference

CACHE_TYPES = ("F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL")


def cache(ggml, kind, shape):
    """ggml's own quantizer fills it."""
    tensor = ggml.tensor(kind, shape, ggml("backend_cpu_buffer_type"))
    values, rows = floats(*shape), int(np.prod(shape[:-1]))
    data = ggml("get_data", tensor)
    ggml("quantize_chunk", int(kind), values.ctypes.data, data, 0, rows, shape[-1], None)
    return tensor


def node(ggml, kinds=(Type.F32,) * 2, *, tokens=3, mask_heads=1, scalars=(0.125, 0, 0), **more):
    """Returns how to build it, and its shape. Two sequences have 6 heads over 2."""
    positions, shared = 600, "rows" in more
    k, v = (cache(ggml, kind, (1 if shared else 2, positions, 2, 64)) for kind in kinds)
    q = ggml.input(floats(2, tokens, 6, 64))
    shape = (2, mask_heads, tokens, more["rows"].shape[1] if shared else positions)
    mask = np.where(RNG.random(shape) < 0.3, -np.inf, -RNG.integers(0, 5, shape))
    if shared:
        mask = np.where(more["rows"][:, None, None] < 0, -np.inf, mask)
    operands = [ggml.input(mask.astype(np.float16))] + (
        [ggml.input(more["rows"])] if shared else []
    )
    sinks = ggml.input(floats(6)) if more.get("sinks") else None

    def build(context):
        by_head = (ggml("permute", context, tensor, 0, 2, 1, 3) for tensor in (q, k, v))
        name = "flash_attn_ext_rows" if shared else "flash_attn_ext"
        result = ggml(name, context, *by_head, *operands, *map(c.c_float, scalars))
        if sinks:
            ggml("flash_attn_ext_add_sinks", result, sinks)
        return result

    return build, (2, tokens, 6, 64)


def compare(ggml, nodes, tolerance):
    stock = [ggml.run(build, shape, 1) for build, shape in nodes]
    ggml.first_extra_type()
    for (build, _), expected in zip(nodes, stock, strict=True):
        ggml.check(build, expected, tolerance)
    print(len(nodes))


def cache_types(ggml):
    kinds = [Type[name] for name in CACHE_TYPES]
    if hasattr(ggml.library, "ggml_flash_attn_ext_rows"):  # as new as this type
        kinds.append(F8_E4M3)
    # ggml rounds q, and sums an f16 cache in f16.
    compare(
        ggml, [node(ggml, pair) for pair in zip(kinds, kinds[1:] + kinds[:1], strict=True)], 0.05
    )


def options(ggml):
    nodes = [
        node(ggml, tokens=1, sinks=True),
        node(ggml, tokens=11, mask_heads=6),
        node(ggml, scalars=(0.3, 0, 2.5)),
        node(ggml, scalars=(0.125, 8, 0)),
    ]
    if hasattr(ggml.library, "ggml_flash_attn_ext_rows"):
        rows = np.stack([np.arange(100, 400), RNG.permutation(600)[:300]]).astype(np.int32)
        rows[:, 280:] = -1
        nodes.append(node(ggml, rows=rows))
    compare(ggml, nodes, 1e-5)


def rounding(ggml):
    """Prints, for each cache type, the plug-in's error over ggml's."""

    def error_of(kind):
        q = 3 * floats(4, 16, 128)
        blocks = [gguf.quantize(floats(4, 512, 128), kind) for _ in "kv"]
        k, v = (gguf.dequantize(part, kind).astype(np.float64) for part in blocks)
        weights = np.exp(q @ k.mT / 11)
        exact = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(0, 1)
        caches = [ggml.tensor(kind, k.shape, ggml("backend_cpu_buffer_type")) for _ in blocks]
        for tensor, part in zip(caches, blocks, strict=True):
            ggml.write(tensor, part)
        operands = (ggml.input(q), *caches, None, *map(c.c_float, (1 / 11, 0, 0)))
        return lambda: np.linalg.norm(
            ggml.run(lambda ctx: ggml("flash_attn_ext", ctx, *operands), exact.shape, 1) - exact
        )

    errors = [
        error_of(Type[name]) for name in ("F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1")
    ]
    stock = [error() for error in errors]
    ggml.first_extra_type()
    print(*(error() / theirs for error, theirs in zip(errors, stock, strict=True)))


def repeating_mask(ggml):
    compare(ggml, [node(ggml, mask_heads=3)], 1e-6)


def reference(ggml):
    use_reference(ggml)
    compare(ggml, [node(ggml, (Type.F16, Type.Q8_0))], 0)


def without_memory(ggml):
    build, shape = node(ggml, tokens=11)
    stock = ggml.run(build, shape, 3)
    ggml.first_extra_type()
    cap_memory(ggml)
    ggml.check(build, stock)


if __name__ == "__main__":
    globals()[sys.argv[2]](Ggml(sys.argv[1]))
