"""Runs one case of several nodes. Their results lie where ggml's allocator of graphs puts them."""

import ctypes as c
import sys

import gguf
import numpy as np
from graphs import PARAMETERS, Ggml, Parameters, Type, floats

FAILED = -1
FLAGS = PARAMETERS + 64  # an offset in a tensor
OUTPUT = 2


class Graph:
    """`build` gets a function that adds a node, and returns the results."""

    def __init__(self, ggml, build):
        self.ggml = ggml
        self.context = ggml("init", Parameters(1 << 20, None, True))
        self.graph = ggml("new_graph", self.context)
        self.results = build(lambda name, *operands: ggml(name, self.context, *operands))
        for result in self.results:
            ggml("build_forward_expand", self.graph, result)
        allocator = ggml("gallocr_new", ggml("backend_cpu_buffer_type"))
        assert ggml("gallocr_alloc_graph", allocator, self.graph) & 0xFF

    def run(self, status=0):
        assert self.ggml.compute(self.context, self.graph, 2) == status

    def check(self, *expected):
        self.run()
        for result, values in zip(self.results, expected, strict=True):
            error = np.abs(self.ggml.read(result, values.astype(np.float32)) - values).max()
            assert error <= 1e-5 * np.abs(values).max(), error


def matrix(ggml, values):
    """A tensor in Q8_0, and the values that it holds."""
    blocks = gguf.quantize(values, Type.Q8_0)
    tensor = ggml.tensor(Type.Q8_0, values.shape, ggml.first_extra_type())
    ggml.write(tensor, blocks)
    return tensor, gguf.dequantize(blocks, Type.Q8_0).astype(np.float64)


def silu(x):
    return x / (1 + np.exp(-x))


def gated_by(node, gates, values):
    """With a node after it, since the last node's sources are always kept, and so never fuse."""
    return node("cont", node("swiglu_split", gates, values))


def intermediate_output(ggml):
    (gate, gates), (up, ups) = (matrix(ggml, floats(48, 64) / 8) for _ in range(2))
    x = floats(3, 64)

    def build(node):
        doubled = node("scale", ggml.input(x), c.c_float(2))
        gated = node("mul_mat", gate, doubled)
        for kept in (doubled, gated):
            ggml("set_output", kept)
        return doubled, gated, gated_by(node, gated, node("mul_mat", up, doubled))

    Graph(ggml, build).check(2 * x, 2 * x @ gates.T, silu(2 * x @ gates.T) * (2 * x @ ups.T))


def cast_as_a_result(ggml):
    ggml.first_extra_type()
    x, y = floats(3, 64).astype(np.float16), floats(3, 64)

    def build(node):
        cast = node("cast", ggml.input(x), int(Type.F32))
        return cast, node("cpy", ggml.input(y), ggml.input(0 * y))

    Graph(ggml, build).check(x, y)


def filled_over_nan(ggml):
    ggml.first_extra_type()
    x, y = np.full((3, 70), np.nan, np.float32), floats(3, 70)

    def build(node):
        names = ("fill", "fill_inplace")
        filled = (node(name, ggml.input(x), c.c_float(2.5)) for name in names)
        return [node("add", each, ggml.input(y)) for each in filled]

    Graph(ggml, build).check(y + 2.5, y + 2.5)


def product_as_its_own_bias(ggml):
    (gate, gates), (up, ups) = (matrix(ggml, floats(48, 64) / 8) for _ in range(2))
    x = floats(1, 64)

    def build(node):
        given = ggml.input(x)
        half = node("mul_mat", gate, given)
        return [gated_by(node, node("add", half, half), node("mul_mat", up, given))]

    Graph(ggml, build).check(silu(2 * x @ gates.T) * (x @ ups.T))


def input_changed_within_a_fusion(ggml):
    (gate, gates), (up, ups) = (matrix(ggml, floats(48, 64) / 8) for _ in range(2))
    x, later = floats(3, 64), floats(3, 64)

    def build(node):
        given = ggml.input(x)
        gated, values = node("mul_mat", gate, given), node("mul_mat", up, given)
        return gated, values, node("cpy", ggml.input(later), given), gated_by(node, gated, values)

    graph = Graph(ggml, build)
    graph.results = graph.results[-1:]
    graph.check(silu(x @ gates.T) * (x @ ups.T))


def summed_experts(ggml):
    """The second sum takes one choice twice, and so only resembles the pattern."""
    w, values = matrix(ggml, floats(4, 32, 64))
    x, factors = floats(5, 3, 64), floats(5, 3, 1)
    ids = np.argsort(floats(5, 4))[:, :3].astype(np.int32)
    weighted = (values[ids] @ x[..., None])[..., 0] * factors
    for choices in ([0, 1, 2], [0, 1, 1]):

        def build(node, choices=choices):
            y = node("mul_mat_id", w, ggml.input(x), ggml.input(ids))
            y = node("mul", y, ggml.input(factors))
            a, b, last = (node("view_2d", y, 32, 5, 3 * 32 * 4, i * 32 * 4) for i in choices)
            return [node("cont", node("add", node("add", a, b), last))]

        Graph(ggml, build).check(weighted[:, choices].sum(axis=1))


def floats_by_size(ggml):
    ggml.first_extra_type()
    x = floats(2, 1024)
    for rows in (4096, 4097):
        w = floats(rows, 1024)
        graph = Graph(ggml, lambda node, w=w: [node("mul_mat", ggml.input(w), ggml.input(x))])
        graph.check(x @ w.T)


def changed_between_runs(ggml):
    w, values = matrix(ggml, floats(48, 64))
    x, other = floats(3, 64), floats(3, 64)
    given, nodes = ggml.input(x), []

    def build(node):
        nodes.append(node("scale", given, c.c_float(2)))
        ggml("set_output", nodes[0])  # so that it gets memory of its own
        return [node("cont", node("mul_mat", w, nodes[0]))]

    graph = Graph(ggml, build)
    c.c_int.from_address(nodes[0] + FLAGS).value &= ~OUTPUT
    graph.check(2 * x @ values.T)
    c.c_float.from_address(nodes[0] + PARAMETERS).value = 3
    graph.check(3 * x @ values.T)

    words = (c.c_void_p * 40).from_address(given)
    words[list(words).index(ggml("get_data", given))] = ggml("get_data", ggml.input(other))
    graph.check(3 * other @ values.T)

    zeros = np.zeros(68, np.uint8)
    ggml.write(w, zeros)  # one row, which ends the use of its panels
    values[0] = 0
    graph.check(3 * other @ values.T)

    ggml("set_output", nodes[0])
    graph.results.append(nodes[0])
    graph.check(3 * other @ values.T, 3 * other)


def quantized_cache(ggml):
    x, rows = floats(5, 128), np.array([6, 0, 3, 7, 1], np.int64)

    def written(kind):
        cache = ggml.tensor(kind, (8, 128), ggml("backend_cpu_buffer_type"))
        zeros = np.zeros(ggml("nbytes", cache), np.uint8)
        ggml.write(cache, zeros)
        Graph(ggml, lambda node: [node("set_rows", cache, ggml.input(x), ggml.input(rows))]).run()
        return ggml.read(cache, zeros).tobytes()

    kinds = [
        Type[name] for name in ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"]
    ]
    stock = [written(kind) for kind in kinds]
    ggml.first_extra_type()  # the plug-in attaches only now
    assert all(map(any, stock)) and [written(kind) for kind in kinds] == stock


def nodes_after_a_failure(ggml):
    w, _ = matrix(ggml, floats(2, 32, 64))
    x, ids = floats(3, 1, 64), np.array([[1, 0], [0, 2], [0, 1]], np.int32)
    before = floats(3, 2, 32)
    ours, theirs, choices = ggml.input(before), ggml.input(before), ggml.input(ids)

    def build(node):
        y = node("mul_mat_id", w, ggml.input(x), choices)
        return node("cpy", y, ours), node("sin_inplace", theirs)

    graph = Graph(ggml, build)
    graph.run(FAILED)
    assert all(np.array_equal(ggml.read(kept, before), before) for kept in (ours, theirs))
    ggml.write(choices, ids % 2)
    graph.run()
    assert not any(np.array_equal(ggml.read(kept, before), before) for kept in (ours, theirs))


def disagreement(ggml):
    """Beside an outlier that no weight reads, ggml rounds the rest of x to zero."""
    values, x = floats(48, 32), floats(1, 32)
    values[:, 0] = 0
    w, _ = matrix(ggml, values)
    given = ggml.input(x)
    graph = Graph(ggml, lambda node: [node("mul_mat", w, given)])
    graph.run()
    x[0, 0] = 1e4
    ggml.write(given, x)
    graph.run(FAILED)


if __name__ == "__main__":
    globals()[sys.argv[2]](Ggml(sys.argv[1]))
