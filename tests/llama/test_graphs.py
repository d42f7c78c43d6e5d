"""Graphs that the generated models lack, built on ggml itself; see graphs.py."""

import sys
from pathlib import Path

import pytest

GRAPHS = Path(__file__).with_name("graphs.py")


@pytest.fixture
def graph(run, launcher, host):
    def graph(case):
        libraries = host if any(host.glob("libggml-cpu*")) else host.parent / "lib"
        return run(
            launcher,
            sys.executable,
            GRAPHS,
            libraries,
            case,
            QUANTJIT_ACT="f32",
            QUANTJIT_VERBOSE=1,
        ).stderr

    return graph


@pytest.mark.parametrize(
    "case",
    [
        "every_type",
        "heads",
        "strided_rows",
        "experts",
        "skipped_experts",
        "cleared",
        "written_in_parts",
    ],
)
def test_products_match_numpy(graph, case):
    said = graph(case)
    assert "quantjit: served" in said and "served 0" not in said
    assert "stays with ggml" not in said


def test_an_expert_that_does_not_exist_gives_nan_and_a_message(graph):
    assert "chooses expert 2" in graph("missing_expert")


def test_other_uses_of_a_packed_weight_get_its_plain_bytes(graph):
    assert "VIEW needs its plain bytes" in graph("other_uses")


def test_what_exceeds_the_memory_stays_with_ggml(graph):
    assert "exceeds three quarters of the memory" in graph("larger_than_memory")


@pytest.mark.parametrize(
    ("case", "reason"),
    [("newer_api", "backend API, version 99"), ("other_layout", "a layout of buffer types")],
)
def test_it_steps_aside_from_an_unknown_ggml(graph, case, reason):
    said = graph(case)
    assert "not attached, because" in said and reason in said
