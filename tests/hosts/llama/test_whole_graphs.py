"""Plans, fusions, late copies, and the variables that govern them; see also whole_graphs.py."""

import re
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
from logits import CHUNKS, PRODUCTS, ROUNDED, served

REQUIRED = "QUANTJIT_REQUIRE"


def times_in(side, said):
    """The percentages of one side: its total, and each operation's."""
    total, parts = re.search(rf"time in {side}: \S+ s, (\S+)%(.*)", said).groups()
    return float(total), {name: float(part) for name, part in re.findall(r"; (.+?) (\S+)%", parts)}


@pytest.fixture
def case(run, launcher, libraries):
    def case(name, **variables):
        command = (launcher, sys.executable, Path(__file__).with_name("whole_graphs.py"))
        variables |= {"QUANTJIT_ACT": "f32", "QUANTJIT_VERBOSE": 1}
        return run(*command, libraries, name, **variables).stderr

    return case


@pytest.mark.parametrize(
    ("name", "products"),
    [
        ("intermediate_output", 2),
        ("cast_as_a_result", 0),
        ("filled_over_nan", 0),
        ("product_as_its_own_bias", 2),
        ("input_changed_within_a_fusion", 2),
        ("changed_between_runs", 5),
        ("summed_experts", 2),
        ("quantized_cache", 0),
    ],
)
def test_graphs_give_what_their_nodes_mean(case, name, products):
    said = case(name)
    assert served(said) == products
    assert times_in("ggml", said) == (0, {})


def test_ggml_keeps_large_matrices_of_floats(case):
    said = case("floats_by_size")
    assert served(said) == 1 and "MUL_MAT" in times_in("ggml", said)[1]


def test_a_failed_graph_stops_and_can_run_again(case):
    assert "so the graph fails" in case("nodes_after_a_failure")


def test_the_check_fails_a_graph_whose_result_differs(case):
    said = case("disagreement", QUANTJIT_CHECK=1)
    assert re.search(r"so the graph fails: MUL_MAT of .* from ggml's result", said)
    assert "1 groups of nodes agreed" in said


@pytest.fixture(params=["bench", "shipped"])
def either(request, bench):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("kind", ["dense", "experts"])
def test_the_check_agrees_on_a_model(either, kind):
    model = either.model(kind, "Q4_K_M")
    options = ("-fa", "on", "-t", 1)
    divergence, said = either.compare(model, either.logits(model), *options, QUANTJIT_CHECK=1)
    assert int(re.search(r"(\d+) groups of nodes agreed with ggml", said)[1]) > CHUNKS * 8
    assert "cannot" not in said and divergence < ROUNDED[kind]


def test_without_fusing_ggml_keeps_the_small_nodes(either):
    model = either.model("experts", "Q4_K_M")
    divergence, said = either.compare(model, either.logits(model), QUANTJIT_FUSE=0)
    assert served(said) == CHUNKS * PRODUCTS
    assert {"RMS_NORM", "ROPE", "SWIGLU", "ARGSORT"} <= times_in("ggml", said)[1].keys()
    assert divergence < ROUNDED["experts"]


def test_the_times_name_each_side_and_add_up(either):
    model = either.model("experts", "Q4_K_M")
    _, said = either.compare(model, either.logits(model))
    ours, theirs = times_in("quantjit", said), times_in("ggml", said)
    assert ours[0] + theirs[0] == pytest.approx(100, abs=0.11)
    for total, parts in (ours, theirs):
        assert parts and sum(parts.values()) == pytest.approx(total, abs=0.1 * len(parts))
    assert not {"RMS_NORM", "ROPE", "SWIGLU", "ARGSORT", "MUL_MAT_ID"} & theirs[1].keys()


def test_a_program_fails_if_the_plug_in_is_required_and_idle(run, launcher, completion):
    assert REQUIRED not in run(launcher, *completion("Q8_0"), QUANTJIT_REQUIRE=1).stderr
    idle = {"QUANTJIT_FUSE": 0, "QUANTJIT_ATTENTION": 0}
    for command, variables in (
        (completion("Q8_0"), {"QUANTJIT_ACT": "f16"}),
        (completion("F32"), idle),
        ([sys.executable, "-c", "pass"], {}),
    ):
        result = run(launcher, *command, status=1, QUANTJIT_REQUIRE=1, **variables)
        assert REQUIRED in result.stderr


def test_late_copies_change_no_token(either, generated):
    program = either.host / "llama-completion"
    has_modes = "--load-mode" in either.run(program, "--help").stdout
    unmapped = ("--load-mode", "none") if has_modes else ("--no-mmap",)

    def generate(*options, **variables):
        fixed = "-p a -n 12 -t 1 -c 256 --temp 0 -no-cnv --no-warmup --ignore-eos"
        command = (program, "-m", either.model("dense", "Q5_1"), *fixed.split(), *options)
        tokens, said = generated(either.launcher, *command, QUANTJIT_VERBOSE=1, **variables)
        assert "100% served in place" in said
        return tokens, "q5_1.panel" in said

    tokens, has_panels = generate()
    assert len(tokens) > 12 and has_panels
    assert generate(QUANTJIT_PREPACK=0) == (tokens, False)
    assert generate("--no-repack") == (tokens, False)
    assert generate(*unmapped) == (tokens, False)
    assert not generate("-n", 1)[1]


@pytest.mark.parametrize("kind", ["dense", "experts"])
def test_a_callback_reads_what_stock_gives_it(either, tmp_path, kind):
    def matrix(name, *launcher):
        options = ("-m", either.model(kind), "-f", either.text, "-o", tmp_path / name)
        fixed = "-c 64 -b 64 --chunks 2 -t 2 -fa off -ctk f32 -ctv f32 --no-ppl"
        command = (*launcher, either.host / "llama-imatrix", *options, *fixed.split())
        either.run(*command, QUANTJIT_REQUIRE=1)
        return {tensor.name: tensor.data for tensor in gguf.GGUFReader(tmp_path / name).tensors}

    stock, ours = matrix("stock.gguf"), matrix("ours.gguf", either.launcher)
    assert len(stock) >= 2 * (PRODUCTS - 1) and ours.keys() == stock.keys()
    for name, values in stock.items():
        np.testing.assert_allclose(ours[name], values, rtol=1e-3, err_msg=name)


def test_it_names_no_private_symbol_of_the_cpu_backend(run, launcher, libraries):
    headers = list((libraries.parent / "include").glob("gg*.h"))
    if not headers:
        pytest.skip("this llama.cpp comes without its headers")
    public = set(re.findall(r"\w+", " ".join(header.read_text() for header in headers)))
    backend = min(libraries.glob("libggml-cpu*.so"))
    private = set(run("nm", "-D", "--defined-only", "-j", backend).stdout.split()) - public
    private = {name for name in private if "ggml" in name}
    assert "ggml_barrier" in private
    for name in ("libquantjit-llama.so", "libquantjit-preload.so"):
        words = re.findall(r"\w+", launcher.with_name(name).read_text("latin-1"), re.ASCII)
        assert not private.intersection(words)
