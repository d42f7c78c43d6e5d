"""A STAND-IN host: it makes the calls of a model's load on a real ggml, as llama.cpp does.

Its weights are never written, so they take no memory. Each case prints its findings as JSON.
"""

import contextlib
import ctypes as c
import json
import mmap
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import graphs
from graphs import Ggml, Parameters, Type, buffer_of

MIB = 1 << 20
# 1024 rows of Q8_0 are 17 MiB.
WIDTH = 16384
RETIRED_TYPE = 4
F8_E4M3 = 43
WEIGHTS_USAGE = 1
PROCESS = c.CDLL(None)


class Model:
    def __init__(self, ggml):
        self.ggml = ggml
        self.type = ggml.first_extra_type()
        self.taken = self.context()
        self.buffers = []

    def context(self):
        return self.ggml("init", Parameters(1 << 18, None, True))

    def offer(self, name=b"", kind=Type.Q8_0, rows=1024, op="mul_mat"):
        ggml, context = self.ggml, self.context()
        w = ggml("set_name", ggml("new_tensor_2d", context, int(kind), WIDTH, rows), name)
        x = ggml("new_tensor_1d", context, int(Type.F32 if op == "mul_mat" else Type.I32), WIDTH)
        buffer_of(w).value = ggml("backend_buft_alloc_buffer", self.type, 0)
        device = ggml("backend_reg_dev_get", ggml.registry, 0)
        is_taken = (ggml("backend_dev_supports_op", device, ggml(op, context, w, x)) or 0) & 1
        if is_taken:
            ggml("dup_tensor", self.taken, w)
        return is_taken

    def offer_many(self, count, named=True):
        """How many tensors of 17 MiB are taken."""
        return sum(self.offer(b"blk.%d" % index if named else b"") for index in range(count))

    def allocate(self):
        self.keep(self.ggml("backend_alloc_ctx_tensors_from_buft", self.taken, self.type))

    def keep(self, buffer):
        if buffer:
            self.buffers.append(buffer)
            # Python loads ggml privately, so the hook finds it only through a backend's registry.
            mark = getattr(PROCESS, "ggml_backend_buffer_set_usage", None)
            (mark or self.ggml.library.ggml_backend_buffer_set_usage)(
                c.c_void_p(buffer), WEIGHTS_USAGE
            )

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
    model.keep(ggml("backend_buft_alloc_buffer", ggml("backend_cpu_buffer_type"), 64))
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


class TypeTraits(c.Structure):
    _fields_ = [
        ("name", c.c_char_p),
        ("block_weights", c.c_int64),
        ("interleave", c.c_int64),
        ("block_bytes", c.c_size_t),
        ("is_quantized", c.c_bool),
        ("to_float", c.c_void_p),
    ]


def overwrite(address, data):
    page = address - address % mmap.PAGESIZE
    size = c.c_size_t(address + len(data) - page)
    assert PROCESS.mprotect(c.c_void_p(page), size, mmap.PROT_READ | mmap.PROT_WRITE) == 0
    c.memmove(address, data, len(data))


def eight_bit_floats(ggml):
    """A ggml without the type gets its traits under a retired id."""
    kind = F8_E4M3
    if b"f8_e4m3\0" not in Path(sys.argv[1], "libggml-base.so").read_bytes():
        kind = RETIRED_TYPE
        decoder = TypeTraits.from_address(ggml("get_type_traits", int(Type.F16))).to_float
        ggml.traits = TypeTraits(b"f8_e4m3", 1, 0, 1, False, decoder)
        overwrite(ggml("get_type_traits", kind), bytes(ggml.traits))
    return Model(ggml).offer(b"blk.0", kind)


def whisper(ggml):
    """whisper.cpp names none of its tensors."""
    model = Model(ggml)
    model.offer(kind=Type.Q5_0, rows=51865, op="get_rows")
    for _ in range(3):
        model.offer(kind=Type.F16, rows=384)


def rpc_client(ggml):
    """With `--rpc -ngl 99`, only the embeddings are offered, and the rest lies on a server."""
    model = Model(ggml)
    model.offer(b"token_embd.weight", op="get_rows")
    model.allocate()
    plain = ggml("backend_cpu_buffer_type")
    words = (c.c_void_p * 16).from_buffer_copy(c.string_at(plain, 16 * 8))
    name = c.create_string_buffer(b"RPC0[server:50052]")
    get_name = c.CFUNCTYPE(c.c_void_p, c.c_void_p)(lambda _: c.addressof(name))
    is_host = 5 if words[2] else 7
    words[0], words[is_host] = c.cast(get_name, c.c_void_p), None
    words[is_host + 1] = c.addressof(name)  # its device is only compared
    model.keep(ggml("backend_buft_alloc_buffer", c.addressof(words), 153 * MIB))
    make_context(ggml)


def rpc_server(ggml):
    look_up(ggml, b"ggml_backend_rpc_start_server")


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
    print(json.dumps(globals()[sys.argv[2]](Ggml(sys.argv[1]))))
