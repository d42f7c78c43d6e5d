"""Runs one case on ggml's libraries, which it loads privately, as llama-cpp-python does."""

import ctypes as c
import resource
import sys
from pathlib import Path

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType
GOLDEN_TYPES = [kind for kind in gguf.quants._type_traits if kind != Type.BF16]
F8_E4M3 = 43
WEIGHTS_USAGE = 1
# Offsets in a tensor.
PARAMETERS, FIRST_SOURCE = 84, 152
IN_PLACE = sys.argv[3:] == ["in_place"]
RNG = np.random.default_rng(3)


class Parameters(c.Structure):
    _fields_ = [("size", c.c_size_t), ("memory", c.c_void_p), ("without_data", c.c_bool)]


class Ggml:
    def __init__(self, folder):
        self.library = c.CDLL(
            str(min(Path(folder).glob("libggml-cpu*.so"), key=lambda p: len(p.name)))
        )
        self.registry = self("backend_cpu_reg")

    def __call__(self, name, *arguments):
        function = getattr(self.library, f"ggml_{name}")
        function.restype = c.c_void_p
        return function(*(c.c_int64(a) if isinstance(a, int) else a for a in arguments))

    def first_extra_type(self):
        return self.extra_types()[0]

    def extra_types(self):
        """Asks as llama.cpp does, through the process's global symbols."""
        lookup = c.CDLL(None).ggml_backend_reg_get_proc_address
        lookup.restype = c.c_void_p
        address = lookup(c.c_void_p(self.registry), b"ggml_backend_dev_get_extra_bufts")
        types = c.CFUNCTYPE(c.POINTER(c.c_void_p), c.c_void_p)(address)
        return types(self("backend_reg_dev_get", self.registry, 0))

    def tensor(self, kind, shape, buffer_type):
        context = self("init", Parameters(1 << 16, None, True))
        tensor = self("new_tensor_4d", context, int(kind), *(*reversed(shape), 1, 1, 1)[:4])
        assert self("backend_alloc_ctx_tensors_from_buft", context, buffer_type)
        return tensor

    def write(self, tensor, array, offset=0):
        self("backend_tensor_set", tensor, array.ctypes.data, offset, array.nbytes)

    def read(self, tensor, like):
        array = np.empty(like.shape, like.dtype)
        self("backend_tensor_get", tensor, array.ctypes.data, 0, array.nbytes)
        return array

    def input(self, array):
        kind = Type[f"{array.dtype.kind.upper()}{8 * array.itemsize}"]
        tensor = self.tensor(kind, array.shape, self("backend_cpu_buffer_type"))
        self.write(tensor, array)
        return tensor

    def weights(self, kind, shape):
        """A tensor, its blocks and its values. It lies in the plug-in's buffer, or in place."""
        blocks = random_blocks(kind, shape)
        ours = self.first_extra_type()
        tensor = self.tensor(kind, shape, self("backend_cpu_buffer_type") if IN_PLACE else ours)
        self.write(tensor, blocks)
        return tensor, blocks, gguf.dequantize(blocks, kind).astype(np.float64)

    def compute(self, context, graph, threads):
        """Returns ggml's status."""
        return c.c_int(self("graph_compute_with_ctx", context, graph, threads) or 0).value

    def run(self, build, shape, threads, status=0):
        context = self("init", Parameters(1 << 27, None, False))
        result, graph = build(context), self("new_graph", context)
        self("build_forward_expand", graph, result)
        assert self.compute(context, graph, threads) == status
        floats = c.cast(self("get_data", result), c.POINTER(c.c_float))
        values = np.ctypeslib.as_array(floats, shape).copy()
        self("free", context)
        return values

    def check(self, build, expected, tolerance=1e-5):
        for threads in (1, 3):
            error = np.abs(self.run(build, expected.shape, threads) - expected).max()
            assert error <= tolerance * np.abs(expected).max(), error


def random_blocks(kind, shape):
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    count = np.prod(shape) // weights
    blocks = RNG.integers(0, 256, (8 * count, size), np.uint8)
    with np.errstate(all="ignore"):
        moderate = np.abs(gguf.dequantize(blocks, kind)).max(axis=1) < 1e4
    return blocks[moderate][:count].reshape(*shape[:-1], -1)


def buffer_of(tensor):
    return c.c_void_p.from_address(tensor + 8)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def every_type(ggml):
    for kind in GOLDEN_TYPES:
        w, _, values = ggml.weights(kind, (21, 512))
        x = floats(3, 512)
        ggml.check(
            lambda context, w=w, x=x: ggml("mul_mat", context, w, ggml.input(x)), x @ values.T
        )


def eight_bit_floats(ggml):
    if not hasattr(ggml.library, "ggml_flash_attn_ext_rows"):  # as new as this type
        print("this ggml has no F8 type", file=sys.stderr)
        return
    codes, x = RNG.integers(0, 127, (21, 77)), floats(1, 77)
    values = np.where(codes < 8, codes / 8, 1 + codes % 8 / 8) * 2.0 ** (
        np.maximum(codes // 8, 1) - 7
    )
    ggml.first_extra_type()
    w = ggml.tensor(F8_E4M3, codes.shape, ggml("backend_cpu_buffer_type"))
    ggml.write(w, codes.astype(np.uint8))
    ggml.check(lambda context: ggml("mul_mat", context, w, ggml.input(x)), x @ values.T)


def heads(ggml):
    w, _, values = ggml.weights(Type.Q5_0, (2, 3, 37, 96))
    x = floats(4, 6, 5, 96)
    spread = values.repeat(2, axis=0).repeat(2, axis=1)
    ggml.check(
        lambda context: ggml("mul_mat", context, w, ggml.input(x)), x @ spread.swapaxes(2, 3)
    )


def strided_rows(ggml):
    w, _, values = ggml.weights(Type.Q8_0, (4200, 64))
    x = floats(70, 3, 96)

    def product(context, swapped):
        view = ggml("view_3d", context, ggml.input(x), 64, 3, 70, 96 * 4, 3 * 96 * 4, 32 * 4)
        return ggml(
            "mul_mat", context, w, ggml("permute", context, view, 0, 2, 1, 3) if swapped else view
        )

    expected = x[..., 32:] @ values.T
    ggml.check(lambda context: product(context, False), expected)
    ggml.check(lambda context: product(context, True), expected.swapaxes(0, 1))


def experts(ggml):
    w, _, values = ggml.weights(Type.Q4_K, (7, 150, 256))
    # Expert 6 gets no token, and expert 0 more than fit one item of work.
    for tokens, inputs in ((1, 1), (300, 1), (9, 2)):
        x = floats(tokens, inputs, 256)
        ids = np.stack([np.zeros(tokens, np.int32), RNG.integers(1, 6, tokens, np.int32)], axis=1)
        ggml.check(
            lambda context, x=x, ids=ids: ggml(
                "mul_mat_id", context, w, ggml.input(x), ggml.input(ids)
            ),
            (values[ids] @ x[..., None])[..., 0],
        )


def skipped_experts(ggml):
    w, _, values = ggml.weights(Type.Q8_0, (2, 21, 64))
    x, ids = floats(3, 1, 64), np.array([[1, -1], [-1, -1], [0, 1]], np.int32)
    ggml.check(
        lambda context: ggml("mul_mat_id", context, w, ggml.input(x), ggml.input(ids)),
        (values[ids] @ x[..., None])[..., 0] * (ids[..., None] >= 0),
    )


def missing_expert(ggml):
    w, _, _ = ggml.weights(Type.Q8_0, (2, 21, 64))
    x, ids = floats(3, 1, 64), np.array([[1, 0], [0, 2], [0, 1]], np.int32)
    before = floats(3, 2, 21)

    def product(context):
        node = ggml("mul_mat_id", context, w, ggml.input(x), ggml.input(ids))
        c.memmove(ggml("get_data", node), before.ctypes.data, before.nbytes)
        return node

    assert np.array_equal(ggml.run(product, before.shape, 3, status=-1), before)


def cleared(ggml):
    x = floats(2, 64)
    w, blocks, values = ggml.weights(Type.Q8_0, (19, 64))
    ggml("backend_tensor_memset", w, 0, 0, blocks[:5].nbytes)
    values[:5] = 0
    ggml.check(lambda context: ggml("mul_mat", context, w, ggml.input(x)), x @ values.T)

    w, blocks, values = ggml.weights(Type.Q8_0, (19, 64))
    ggml("backend_buffer_clear", buffer_of(w).value, 0)
    ggml.check(lambda context: ggml("mul_mat", context, w, ggml.input(x)), np.zeros((2, 19)))
    ggml.write(w, blocks)
    ggml.check(lambda context: ggml("mul_mat", context, w, ggml.input(x)), x @ values.T)


def written_in_parts(ggml):
    w, blocks, _ = ggml.weights(Type.Q4_1, (19, 64))
    blocks[5:9] = random_blocks(Type.Q4_1, (4, 64))
    ggml.write(w, blocks[5:9], offset=blocks[:5].nbytes)
    x = floats(2, 64)
    ggml.check(
        lambda context: ggml("mul_mat", context, w, ggml.input(x)),
        x @ gguf.dequantize(blocks, Type.Q4_1).T,
    )
    assert np.array_equal(ggml.read(w, blocks), blocks)


def written_by_a_graph(ggml):
    x, fresh, rows = floats(2, 64), floats(19, 64), np.array([11, 2], np.int64)
    stored = gguf.dequantize(gguf.quantize(fresh, Type.Q8_0), Type.Q8_0)
    row = gguf.quantize(fresh[0], Type.Q8_0).nbytes

    def copy(context, w):
        return ggml("cpy", context, ggml.input(fresh), w)

    def copy_to_view(context, w):
        view = ggml("view_2d", context, w, 64, 4, row, 5 * row)
        return ggml("cpy", context, ggml.input(fresh[5:9]), view)

    def set_rows(context, w):
        return ggml("set_rows", context, w, ggml.input(fresh[rows]), ggml.input(rows))

    @c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, c.c_int)
    def write_to_source(_result, source, ith):
        if ith == 0:
            c.memmove(ggml("get_data", source), gguf.quantize(fresh, Type.Q8_0).tobytes(), row)

    def custom(context, w):
        return ggml("map_custom1", context, w, write_to_source, 1, None)

    changes = {copy: slice(None), copy_to_view: slice(5, 9), set_rows: rows, custom: 0}
    for write, changed in changes.items():
        w, _, values = ggml.weights(Type.Q8_0, (19, 64))

        def product(context, w=w):
            return ggml("mul_mat", context, w, ggml.input(x))

        ggml.check(product, x @ values.T)
        ggml.run(lambda context, w=w, write=write: write(context, w), (1,), 2)
        values[changed] = stored[changed]
        ggml.check(product, x @ values.T)


def copied_between_tensors(ggml):
    x = floats(2, 64)
    (source, _, values), (w, _, _) = (ggml.weights(Type.Q8_0, (19, 64)) for _ in range(2))
    ggml("backend_tensor_copy", source, w)
    ggml.check(lambda context: ggml("mul_mat", context, w, ggml.input(x)), x @ values.T)


def products_and_stock(ggml):
    """Builders of a product and one of experts, each with what ggml alone gives."""
    blocks, x = random_blocks(Type.Q8_0, (2, 21, 64)), floats(2, 3, 64)
    ids = np.array([[1, 0, 1], [0, 0, 1]], np.int32)

    def builders(place):
        w = ggml.tensor(Type.Q8_0, (2, 21, 64), place)
        ggml.write(w, blocks)
        return (
            lambda context: ggml("mul_mat", context, w, ggml.input(x)),
            lambda context: ggml("mul_mat_id", context, w, ggml.input(x), ggml.input(ids)),
        )

    plain = ggml("backend_cpu_buffer_type")
    stock = [ggml.run(build, (2, 3, 21), 1) for build in builders(plain)]
    ours = ggml.first_extra_type()
    return zip(builders(plain if IN_PLACE else ours), stock, strict=True)


def unknown_forms(ggml):
    extra = ggml.input(floats(3))
    for sources, (build, stock) in enumerate(products_and_stock(ggml), start=2):
        for word, offset, value in (
            (c.c_void_p, FIRST_SOURCE + 8 * sources, extra),
            (c.c_void_p, FIRST_SOURCE + 8 * 9, extra),
            (c.c_int, PARAMETERS + 4 * 1, 7),
            (c.c_int, PARAMETERS + 4 * 15, 7),
        ):

            def altered(context, build=build, word=word, offset=offset, value=value):
                node = build(context)
                word.from_address(node + offset).value = value
                return node

            ggml.check(altered, stock, tolerance=1e-6)


def use_reference(ggml):
    """From then on, graphs run on a backend that asks for ggml's plainest code."""
    backend = ggml("backend_cpu_init")
    ggml("backend_cpu_set_use_ref", backend, 1)

    def compute(_context, graph, threads):
        ggml("backend_cpu_set_n_threads", backend, threads)
        return c.c_int(ggml("backend_graph_compute", backend, graph) or 0).value

    ggml.compute = compute


def reference(ggml):
    use_reference(ggml)
    for build, stock in products_and_stock(ggml):
        ggml.check(build, stock, tolerance=0)


def cap_memory(ggml):
    """From then on, the process cannot grow while a graph runs."""
    compute, limits = ggml.compute, resource.getrlimit(resource.RLIMIT_AS)

    def capped(*arguments):
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize(), limits[1]))
        status = compute(*arguments)
        resource.setrlimit(resource.RLIMIT_AS, limits)
        return status

    ggml.compute = capped


def without_memory(ggml):
    w, _, values = ggml.weights(Type.Q8_0, (48, 256))
    x = floats(70, 256)

    def check(rows):
        ggml.check(
            lambda context: ggml("mul_mat", context, w, ggml.input(x[:rows])),
            x[:rows] @ values.T,
            tolerance=0.03,
        )

    check(1)
    cap_memory(ggml)
    for rows in (70, 3, 1):
        check(rows)


def other_uses(ggml):
    w, blocks, values = ggml.weights(Type.Q6_K, (40, 256))
    x, rows = floats(2, 256), np.array([39, 0, 17], np.int32)
    ggml.check(lambda context: ggml("get_rows", context, w, ggml.input(rows)), values[rows])

    # ggml computes this one, with rounded activations.
    row = blocks[0].nbytes
    ggml.check(
        lambda context: ggml(
            "mul_mat", context, ggml("view_2d", context, w, 256, 9, row, 3 * row), ggml.input(x)
        ),
        x @ values[3:12].T,
        tolerance=0.03,
    )
    ggml.check(lambda context: ggml("mul_mat", context, w, ggml.input(x)), x @ values.T)


def mark_as_weights(tensor):
    c.CDLL(None).ggml_backend_buffer_set_usage(buffer_of(tensor), WEIGHTS_USAGE)


def views(ggml):
    """Whole rows of a weight are served. A part of each row, and a view of a cache, are not."""
    w, blocks, values = ggml.weights(Type.Q8_0, (40, 128))
    row, x = blocks[0].nbytes, floats(2, 128)

    def check(width, tolerance):
        def product(context):
            view = ggml("view_2d", context, w, width, 19, row, 3 * row)
            return ggml("mul_mat", context, view, ggml.input(x[:, :width].copy()))

        ggml.check(product, x[:, :width] @ values[3:22, :width].T, tolerance)

    check(128, tolerance=0.03)
    mark_as_weights(w)
    check(128, tolerance=1e-5)
    check(64, tolerance=0.03)
    assert np.array_equal(ggml.read(w, blocks), blocks)


def same_bits(ggml):
    blocks, x = random_blocks(Type.Q4_K, (53, 512)), floats(20, 512)
    tensors = [
        ggml.tensor(Type.Q4_K, (53, 512), place)
        for place in (ggml.first_extra_type(), ggml("backend_cpu_buffer_type"))
    ]
    for w in tensors:
        ggml.write(w, blocks)
    for rows in (1, 20):
        packed, plain = (
            ggml.run(
                lambda ctx, w=w, n=rows: ggml("mul_mat", ctx, w, ggml.input(x[:n])), (rows, 53), 2
            )
            for w in tensors
        )
        assert np.array_equal(packed, plain)


def assert_stock(ggml):
    first = ggml.first_extra_type()
    assert not first or c.string_at(ggml("backend_buft_name", first)) != b"QUANTJIT"


def newer_api(ggml):
    c.c_int.from_address(ggml.registry).value = 99
    assert_stock(ggml)


def other_layout(ggml):
    slots = (c.c_void_p * 5).from_address(ggml("backend_cpu_buffer_type"))
    slots[4] = slots[0]
    assert_stock(ggml)


if __name__ == "__main__":
    globals()[sys.argv[2]](Ggml(sys.argv[1]))
