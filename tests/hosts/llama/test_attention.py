"""FLASH_ATTN_EXT against stock ggml: single nodes, and whole models."""

import re
import sys
from pathlib import Path

import pytest
from logits import CHUNKS, ROUNDED

LAYERS = 2


def attended(said):
    return int(re.search(r"and (\d+) attention nodes", said)[1])


@pytest.fixture
def nodes(run, launcher, libraries):
    def nodes(case, mode="f32"):
        script = Path(__file__).with_name("attention_graphs.py")
        result = run(launcher, sys.executable, script, libraries, case, QUANTJIT_ACT=mode)
        return result.stdout, result.stderr

    return nodes


@pytest.mark.parametrize("case", ["cache_types", "options"])
def test_nodes_match_stock(nodes, case):
    count, said = nodes(case)
    assert attended(said) == 2 * int(count)  # on one thread and on three


def test_rounding_errs_no_more_than_stock(nodes):
    ratios, said = nodes("rounding", mode="i8")
    assert attended(said) == len(ratios.split())
    # Where both round q alike, they differ in how they round its scale.
    assert max(map(float, ratios.split())) < 1.02


def test_what_it_cannot_serve_is_declined_and_reported(nodes):
    _, said = nodes("repeating_mask")
    assert attended(said) == 0
    assert said.count("so ggml computes it: its mask repeats") == 1


@pytest.mark.parametrize("case", ["reference", "without_memory"])
def test_ggml_computes_it_for_a_reference_or_without_memory(nodes, case):
    assert attended(nodes(case)[1]) == 0


def test_it_says_once_that_flash_attention_is_off(bench):
    model = bench.model("dense", "Q8_0")
    advice = "flash attention is off; pass `-fa on`, or `flash_attn=True`"
    assert bench.compare(model, bench.logits(model))[1].count(advice) == 1
    assert advice not in bench.compare(model, bench.logits(model), QUANTJIT_ATTENTION=0)[1]


@pytest.mark.parametrize(("cache", "batch"), [("f16", 64), ("q8_0", 1)])
def test_a_model_stays_close_to_stock(bench, cache, batch):
    model = bench.model("dense", "Q8_0")
    options = ("-fa", "on", "-ctk", cache, "-ctv", cache, "-ub", batch)
    divergence, said = bench.compare(model, bench.logits(model, *options), *options)
    assert attended(said) >= CHUNKS * LAYERS
    assert said.count("MiB of weights") == 1
    assert divergence < ROUNDED["dense"]


def test_a_variable_turns_it_off(bench):
    model = bench.model("dense", "Q8_0")
    _, said = bench.compare(model, bench.logits(model), "-fa", "on", QUANTJIT_ATTENTION=0)
    assert attended(said) == 0
    _, said = bench.compare(model, bench.logits(model), QUANTJIT_ATTENTION="off")
    assert "not attached, because QUANTJIT_ATTENTION is 'off'; set it to 0 or 1" in said
