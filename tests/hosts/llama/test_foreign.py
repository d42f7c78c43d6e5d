"""Models in types that ggml lacks, against their dequantized copies in stock llama.cpp."""

import contextlib
import re
import resource
import signal
import urllib.error
from pathlib import Path

import gguf
import models
import numpy as np
import pytest
from conftest import ROOT
from gguf_files import add_blocks, finish
from logits import (
    ARCHITECTURES,
    CHUNKS,
    EXACT,
    PRODUCTS_OF,
    ROUNDED,
    complete,
    served,
    wait_for,
)

JITBENCH = ROOT / "build" / "jitbench"
# Three bits a weight from a table, under a row's scale and one for every 16 weights.
MINE = """version = 1
name = "mine"
block_weights = 32
block_bytes = 13
row_header_bytes = 4
value = "d * (scale + 1) * q"
[field]
d = { type = "f32", scope = "row", bits = [{ byte = 0, width = 32 }] }
scale.bits = [{ byte = 0, width = 4, repeat = [[2, 4]] }]
q.table = [-21, -13, -7, -2, 2, 7, 13, 21]
q.bits = [{ byte = 1, width = 3, repeat = [[32, 3]] }]
"""
# More than ggml has spare ids, beside two of its own.
MIXTURE = {
    "token_embd": "iq4_ks",
    "0.attn_q": "q6_0",
    "0.attn_k": "iq2_ks",
    "0.attn_v": "iq5_ks",
    "0.attn_output": "iq3_ks",
    "1.attn_q": "iq2_bn",
    "1.attn_k": "iq1_bn",
    "1.attn_v": "tq4_1s",
    "1.attn_output": "iq2_k",
    "0.ffn_gate": "q4_k",
    "1.ffn_gate": "q8_0",
}


@pytest.fixture(scope="session")
def quantize(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("foreign")
    (folder / "mine.toml").write_text(MINE)

    def quantize(source, name, format="mine", **patterns):
        path = source.with_name(f"{source.stem}-{name}.gguf")
        chosen = [f"--tensor={pattern}={wanted}" for pattern, wanted in patterns.items()]
        format = folder / "mine.toml" if format == "mine" else format
        if not path.exists():
            run(JITBENCH, "quantize", source, "--pure", "--format", format, *chosen, "--out", path)
        return path

    return quantize


@pytest.fixture(scope="session")
def compare(quantize):
    def compare(bench, model, *options, **variables):
        logits = bench.logits(quantize(model, "f32", "f32"))
        return bench.compare(model, logits, *options, **{"QUANTJIT_ACT": "f32"} | variables)

    return compare


def rewritten(source, path, replace, **options):
    """A copy in which `replace(tensor)` may give a type id and blocks."""
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(path, "llama", **options)
    for field in reader.fields.values():
        if not field.name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(field.name, field.contents(), *field.types)
    for tensor in reader.tensors:
        if replaced := replace(tensor):
            add_blocks(writer, tensor.name, tuple(map(int, tensor.shape[::-1])), *replaced)
        else:
            writer.add_tensor(tensor.name, tensor.data)
    finish(writer)
    return path


def blocks_of(run, tensor, format, folder):
    np.save(folder / "w.npy", tensor.data)
    run(JITBENCH, "quantize", folder / "w.npy", "--format", format, "--out", folder / "w.bin")
    return np.fromfile(folder / "w.bin", np.uint8)


def rounded(run, source, folder, **formats):
    """A copy in F32, whose tensors with those parts of names hold what such blocks do."""

    def replace(tensor):
        for format in (format for part, format in formats.items() if part in tensor.name):
            blocks_of(run, tensor, format, folder)
            shape = ("--n", tensor.shape[1], "--k", tensor.shape[0], "--order", "row-major")
            run(
                JITBENCH,
                "dequant",
                folder / "w.bin",
                "--format",
                format,
                *shape,
                "--out",
                folder / "r.npy",
            )
            return 0, np.load(folder / "r.npy")
        return None

    return rewritten(source, folder / "rounded.gguf", replace)


def refusal(bench, model, *options, status=1, **variables):
    program = bench.host / "llama-completion"
    command = (program, "-m", model, "-p", "a", "-n", 1, "-c", 64, "-no-cnv", *options)
    return bench.run(bench.launcher, *command, status=status, **variables).stderr


@pytest.mark.parametrize(
    ("kind", "options", "prepack", "service"),
    [
        ("dense", (), "", "100% prepacked"),
        ("dense", (), 0, "100% served in place"),
        ("tied", ("--no-repack",), "", "100% served in place"),
        ("tied", ("--check-tensors",), "", "100% prepacked"),
        ("experts", (), "", "99% prepacked"),
    ],
)
def test_a_format_of_ones_own_runs(bench, quantize, compare, kind, options, prepack, service):
    model = quantize(bench.model(kind), "mine")
    before = model.read_bytes()
    divergence, said = compare(bench, model, *options, QUANTJIT_PREPACK=prepack)
    assert divergence < EXACT
    assert service in said and served(said) == CHUNKS * PRODUCTS_OF[kind]
    assert re.findall("cannot (?!check).*", said) == []
    assert model.read_bytes() == before


def test_it_runs_from_a_model_that_is_read_and_not_mapped(bench, quantize, compare):
    usage = bench.run(bench.host / "llama-perplexity", "--help").stdout
    unmapped = ("--load-mode", "none") if "--load-mode" in usage else ("--no-mmap",)
    assert compare(bench, quantize(bench.model("tied"), "mine"), *unmapped)[0] < EXACT


def test_many_foreign_types_mix_with_ordinary_ones(bench, quantize, compare):
    model = quantize(bench.model("dense"), "mixed", **MIXTURE)
    assert compare(bench, model)[0] < EXACT
    assert EXACT < compare(bench, model, QUANTJIT_ACT="i8")[0] < ROUNDED["dense"]
    assert compare(bench, model, QUANTJIT_ACT="i16")[0] < EXACT


def test_split_files_with_turboquants_id_and_interleaved_rows(bench, run, tmp_path):
    def replace(tensor):
        if "ffn_up" in tensor.name:
            return 45, blocks_of(run, tensor, "tq4_1s", tmp_path)
        if "attn_q" in tensor.name:
            # Q8_0_R8 has the scales of eight blocks first, and then four codes of each in turn.
            blocks = blocks_of(run, tensor, "q8_0", tmp_path).reshape(32, 8, 8, 34).swapaxes(1, 2)
            codes = blocks[..., 2:].reshape(32, 8, 8, 8, 4).swapaxes(2, 3).reshape(32, 8, -1)
            return 208, np.concatenate([blocks[..., :2].reshape(32, 8, -1), codes], axis=2)
        return None

    source = bench.model("dense")
    rewritten(source, tmp_path / "m.gguf", replace, split_max_tensors=4, small_first_shard=True)
    logits = bench.logits(rounded(run, source, tmp_path, ffn_up="tq4_1s", attn_q="q8_0"))
    first = min(tmp_path.glob("m-*.gguf"))
    for prepack in (0, 1):
        divergence, said = bench.compare(
            first, logits, QUANTJIT_ACT="f32", QUANTJIT_PREPACK=prepack
        )
        assert divergence < EXACT and "reading type 45 as TurboQuant's tq4_1s" in said


def test_an_unknown_id_is_refused_until_it_is_named(bench, run, tmp_path):
    def replace(tensor):
        return "ffn_up" in tensor.name and (199, blocks_of(run, tensor, "q6_0", tmp_path))

    model = rewritten(bench.model("dense"), tmp_path / "m.gguf", replace)
    assert "set QUANTJIT_TYPES=199=FORMAT" in refusal(bench, model)
    assert "set it to a list such as" in refusal(bench, model, QUANTJIT_TYPES="q6_0")
    logits = bench.logits(rounded(run, bench.model("dense"), tmp_path, ffn_up="q6_0"))
    assert bench.compare(model, logits, QUANTJIT_ACT="f32", QUANTJIT_TYPES="199=q6_0")[0] < EXACT


def test_random_bytes_are_not_taken_for_turboquants(bench, tmp_path):
    def replace(tensor):
        noise = np.random.default_rng(1).integers(0, 256, tensor.n_elements // 2, np.uint8)
        return "ffn_up" in tensor.name and (45, noise)

    assert "is ambiguous" in refusal(
        bench, rewritten(bench.model("dense"), tmp_path / "m", replace)
    )


def test_an_operation_that_cannot_be_served_ends_the_load(bench, run, tmp_path):
    def replace(tensor):
        is_norm = tensor.name == "output_norm.weight"
        return is_norm and (133, blocks_of(run, tensor, "q6_0", tmp_path))

    model = rewritten(bench.model("dense"), tmp_path / "m.gguf", replace)
    assert "applies MUL to output_norm.weight" in refusal(bench, model)


def test_a_retired_id_is_refused_even_with_a_placeholders_size(bench, quantize, tmp_path):
    def replace(tensor):
        return "lora_a" in tensor.name and (32, np.ones(tensor.n_elements // 32, np.uint8))

    models.write_lora(tmp_path / "lora.gguf", ARCHITECTURES["dense"])
    lora = rewritten(tmp_path / "lora.gguf", tmp_path / "retired.gguf", replace)
    # Some releases crash on their way out after any adapter that fails to load, plug-in or not.
    status = 1, -signal.SIGSEGV, -signal.SIGABRT
    said = refusal(bench, quantize(bench.model("dense"), "mine"), "--lora", lora, status=status)
    assert "has type 32, which ggml has retired" in said


def test_a_lora_applies_to_foreign_weights(bench, quantize, tmp_path):
    models.write_lora(tmp_path / "lora.gguf", ARCHITECTURES["dense"])
    model, lora = quantize(bench.model("dense"), "mine"), ("--lora", tmp_path / "lora.gguf")
    logits = bench.logits(quantize(model, "f32", "f32"), *lora)
    assert bench.compare(model, logits, *lora, QUANTJIT_ACT="f32")[0] < EXACT


def test_stock_llama_cpp_refuses_it_and_nothing_saves_it(bench, run, quantize, tmp_path):
    model, out = quantize(bench.model("dense"), "mine"), tmp_path / "out.gguf"
    run(bench.host / "llama-completion", "-m", model, "-p", "a", status=1)
    # That program logs on a thread, which may lose its last lines. This one prints at once.
    stock = run(bench.host / "llama-quantize", model, out, "COPY", status=1)
    assert "invalid ggml type" in stock.stderr
    for command in (("llama-quantize", model, out, "COPY"), ("llama-gguf-split", model, out)):
        said = run(bench.launcher, bench.host / command[0], *command[1:], status=1).stderr
        assert re.search("ggml lacks the type of .*jitbench quantize", said)
    assert list(tmp_path.iterdir()) == []


def test_it_is_refused_if_the_plug_in_cannot_attach(bench, quantize):
    said = refusal(bench, quantize(bench.model("dense"), "mine"), QUANTJIT_ACT="i4")
    assert "only quantjit can read its tensor" in said


def test_foreign_tensors_stay_off_other_devices(shipped, start, quantize, compare):
    """The server is a STAND-IN for a GPU."""
    model = quantize(shipped.model("dense"), "feed", "f32", ffn_="iq4_ks")
    with start(shipped.host / "ggml-rpc-server", "-t", 1) as (port, _):
        options = ("--rpc", f"127.0.0.1:{port}", "-ngl", 99)
        divergence, said = compare(shipped, model, *options)
        assert divergence < EXACT and "they lie on RPC0" in said and served(said) == CHUNKS * 6
        forced = refusal(shipped, model, *options, "-ot", f"ffn_up=RPC0[127.0.0.1:{port}]")
        assert "remove the --override-tensor" in forced


@pytest.mark.parametrize("foreign", ["attn_v", "attn_k", "attn_q", "token_embd"])
def test_no_placeholder_reaches_a_server(shipped, start, quantize, compare, foreign):
    model = quantize(shipped.model("dense"), foreign, "f32", **{foreign: "q6_0"})
    with start(shipped.host / "ggml-rpc-server", "-t", 1) as (port, _):
        divergence, said = compare(shipped, model, "--rpc", f"127.0.0.1:{port}", "-ngl", 99)
    assert divergence < EXACT and "they lie on RPC0" in said


@pytest.fixture(scope="session")
def wide_model(quantize, tmp_path_factory):
    path = tmp_path_factory.mktemp("wide") / "wide.gguf"
    models.write_model(path, models.Architecture(width=512, hidden=1536))
    return quantize(path, "q6_0", "q6_0")


@pytest.mark.parametrize("prepack", [0, 1])
def test_a_rehearsal_counts_foreign_weights(bench, wide_model, prepack):
    command = (bench.launcher, bench.host / "llama-fit-params", "-m", wide_model, "-c", 64, "-v")
    said = bench.run(*command, QUANTJIT_PREPACK=prepack).stderr
    # It rounds each of two lines down.
    lines = dict(re.findall(r"- (Host|QUANTJIT) +\| +\d+ = +(\d+) \+", said))
    assert 0 <= (wide_model.stat().st_size >> 20) - sum(map(int, lines.values())) <= 1


def status_of(pid, key):
    return int(re.search(rf"{key}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@pytest.fixture
def serve(shipped, start, launcher, tmp_path):
    """Runs llama-server until it has answered once. Gives its port, its log and its process id."""

    @contextlib.contextmanager
    def serve(model, *options, **variables):
        note_id = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', tmp_path / "pid")
        command = (launcher, shipped.host / "llama-server", "-m", model, "-t", 2, "-c", 512)
        with start(*note_id, *command, *options, **variables) as (port, log):
            wait_for(lambda: complete(port))
            yield port, log, int((tmp_path / "pid").read_text())

    return serve


@pytest.mark.parametrize(("mode", "prepack"), [("mlock", 0), ("mlock", 1), ("mmap+mlock", 1)])
def test_foreign_weights_are_locked(serve, wide_model, mode, prepack):
    with serve(wide_model, "--load-mode", mode, QUANTJIT_PREPACK=prepack) as (_, log, pid):
        if "ulimit -l" in log():
            pytest.skip("this user may not lock so much memory")
        assert status_of(pid, "VmLck") > 0.97 * wide_model.stat().st_size


def test_a_server_without_memory_fails_the_request_and_recovers(serve, wide_model):
    """ggml cannot stand in for these products."""
    prompt = "a prompt that needs other kernels"
    # Otherwise a thread of the HTTP server may find no heap, with or without the plug-in.
    with serve(wide_model, "--cache-ram", 0, MALLOC_ARENA_MAX=1) as (port, log, pid):
        limits = resource.prlimit(pid, resource.RLIMIT_AS)
        resource.prlimit(pid, resource.RLIMIT_AS, (status_of(pid, "VmSize"), limits[1]))
        with pytest.raises(urllib.error.HTTPError, match="500"):
            complete(port, prompt)
        assert "so the graph fails: out of memory" in log()
        resource.prlimit(pid, resource.RLIMIT_AS, limits)
        recovered = complete(port, prompt)
    with serve(wide_model) as (port, _, _):
        assert recovered == complete(port, prompt)
