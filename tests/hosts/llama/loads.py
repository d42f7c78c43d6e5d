"""A STAND-IN host: it makes the calls of a model's load on a real ggml, as llama.cpp does.

Its weights are never written, so they take no memory. Each case prints its findings as JSON.
"""

import contextlib
import ctypes as c
import itertools
import json
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import graphs
from graphs import FIRST_SOURCE, Ggml, Parameters, Type, buffer_of

# 1024 rows of Q8_0 are 17 MiB.
WIDTH = 16384
PROCESS = c.CDLL(None)


class RivalType:
    """One more extra buffer type for ggml, which takes every product with Q8_0."""

    def __init__(self, ggml, name):
        def supports(_handler, _device, op):
            weights = c.c_void_p.from_address(op + FIRST_SOURCE).value
            return c.c_int.from_address(weights).value == Type.Q8_0

        self.name = c.create_string_buffer(name)
        self.functions = [
            c.CFUNCTYPE(c.c_void_p, c.c_void_p)(lambda _: c.addressof(self.name)),
            c.CFUNCTYPE(c.c_bool, c.c_void_p, c.c_void_p, c.c_void_p)(supports),
            c.CFUNCTYPE(c.c_void_p, c.c_void_p, c.c_void_p)(lambda *_: None),
        ]
        get_name, *methods = (c.cast(function, c.c_void_p) for function in self.functions)
        self.virtual_table = (c.c_void_p * 4)(None, None, *methods)
        self.handler = c.c_void_p(c.addressof(self.virtual_table))
        plain = c.string_at(ggml("backend_cpu_buffer_type"), 16 * 8)
        self.words = words = (c.c_void_p * 16).from_buffer_copy(plain)
        is_host = 5 if words[2] else 7
        words[0], words[is_host] = get_name, None
        words[is_host + 1] = ggml("backend_reg_dev_get", ggml.registry, 0)
        words[is_host + 2] = c.addressof(self.handler)

        # It becomes the only element of ggml's vector.
        get_vector = ggml.library._Z39ggml_backend_cpu_get_extra_buffer_typesv
        get_vector.restype = PROCESS.malloc.restype = c.c_void_p
        element = PROCESS.malloc(8)
        c.c_void_p.from_address(element).value = c.addressof(words)
        (c.c_void_p * 3).from_address(get_vector())[:] = (element, element + 8, element + 8)


class Model:
    def __init__(self, ggml):
        self.ggml = ggml
        self.extra_types = list(itertools.takewhile(bool, ggml.extra_types()))
        self.plain = ggml("backend_cpu_buffer_type")
        self.tensors = {place: self.context() for place in (*self.extra_types, self.plain)}
        self.buffers = []

    def context(self):
        return self.ggml("init", Parameters(1 << 18, None, True))

    def offer(self, name=b"", kind=Type.Q8_0, rows=1024):
        """The name of the buffer type that takes it."""
        ggml, context = self.ggml, self.context()
        w = ggml("set_name", ggml("new_tensor_2d", context, int(kind), WIDTH, rows), name)
        product = ggml("mul_mat", context, w, ggml("new_tensor_1d", context, int(Type.F32), WIDTH))
        device = ggml("backend_reg_dev_get", ggml.registry, 0)

        def takes(place):
            buffer_of(w).value = ggml("backend_buft_alloc_buffer", place, 0)
            return (ggml("backend_dev_supports_op", device, product) or 0) & 1

        place = next(filter(takes, self.extra_types), self.plain)
        ggml("set_name", ggml("dup_tensor", self.tensors[place], w), name)
        return c.string_at(ggml("backend_buft_name", place)).decode()

    def offer_many(self, count, named=True):
        """How many tensors of 17 MiB are prepacked."""
        places = [self.offer(b"blk.%d" % index if named else b"") for index in range(count)]
        assert set(places) <= {"QUANTJIT", "CPU"}
        return places.count("QUANTJIT")

    def allocate(self):
        for place, tensors in self.tensors.items():
            if buffer := self.ggml("backend_alloc_ctx_tensors_from_buft", tensors, place):
                self.buffers.append(buffer)
                PROCESS.ggml_backend_buffer_set_usage(c.c_void_p(buffer), graphs.WEIGHTS_USAGE)

    def free(self):
        for buffer in self.buffers:
            self.ggml("backend_buffer_free", buffer)


def look_up(ggml, name):
    PROCESS.ggml_backend_reg_get_proc_address(c.c_void_p(ggml.registry), name)


def make_context(ggml):
    look_up(ggml, b"ggml_backend_set_n_threads")
    print("the context is made", file=sys.stderr, flush=True)


def load(ggml, count, named=True):
    model = Model(ggml)
    taken = model.offer_many(count, named)
    model.allocate()
    make_context(ggml)
    return model, taken


def one_model(ggml):
    return load(ggml, 50)[1]


def nameless_model(ggml):
    return load(ggml, 50, named=False)[1]


def two_models(ggml):
    first, taken_first = load(ggml, 30)
    second, taken_second = load(ggml, 30)
    first.free()
    second.free()
    return [taken_first, taken_second, load(ggml, 50)[1]]


def rehearsed(ggml):
    Model(ggml).offer_many(50, named=False)
    return one_model(ggml)


def two_at_once(ggml):
    with ThreadPoolExecutor(1) as other:
        return [other.submit(lambda: Model(ggml).offer_many(30)).result(), load(ggml, 30)[1]]


def without_threads(ggml):
    """Loads a tensor that is worth several threads, where the system refuses each."""
    w = ggml.tensor(Type.Q8_0, (1024, 4096), ggml.first_extra_type())
    blocks = graphs.random_blocks(Type.Q8_0, (16, 4096)).repeat(64, axis=0)
    resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))
    if os.getuid() == 0:
        os.setuid(65534)  # root is exempt from the limit
    with contextlib.suppress(RuntimeError), ThreadPoolExecutor(1) as pool:
        pool.submit(int)
        return "the limit does not hold"
    ggml.write(w, blocks)
    return bool((ggml.read(w, blocks) == blocks).all())


def mixed_model(ggml):
    """Only the first two are for ggml's own extra type."""
    model = Model(ggml)
    kinds = (Type.Q8_0, Type.Q8_0, Type.Q5_0, Type.F32)
    places = [model.offer(b"blk.%d" % index, kind, 64) for index, kind in enumerate(kinds)]
    model.allocate()
    make_context(ggml)
    return places


def huge_tensor(ggml):
    return Model(ggml).offer(rows=1 << 36)


def open_file(ggml):
    with open(os.environ["OPEN_FILE"], "rb"):
        return load(ggml, 5)[1]


def no_model(ggml):
    look_up(ggml, b"ggml_backend_get_features")


@contextlib.contextmanager
def silenced():
    saved = os.dup(2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    yield
    os.dup2(saved, 2)


def quiet_load(ggml):
    """llama-cpp-python with verbose=False."""
    with silenced():
        ggml.first_extra_type()


def quiet_load_and_context(ggml):
    quiet_load(ggml)
    make_context(ggml)


def stock(ggml):
    graphs.assert_stock(ggml)


def older_api(ggml):
    c.c_int.from_address(ggml.registry).value = 1
    stock(ggml)


if __name__ == "__main__":
    ggml = Ggml(sys.argv[1])
    rival = RivalType(ggml, os.environ.get("RIVAL_TYPE", "CPU_REPACK").encode())
    print(json.dumps(globals()[sys.argv[2]](ggml)), flush=True)
