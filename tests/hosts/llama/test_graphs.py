"""Graphs that the generated models lack, built on ggml itself; see graphs.py."""

import sys
from pathlib import Path

import pytest

GRAPHS = Path(__file__).with_name("graphs.py")


@pytest.fixture
def graph(run, launcher, libraries):
    def graph(case, place="prepacked", mode="f32"):
        command = (launcher, sys.executable, GRAPHS, libraries, case, place)
        return run(*command, QUANTJIT_ACT=mode, QUANTJIT_VERBOSE=1).stderr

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
        "written_by_a_graph",
        "copied_between_tensors",
    ],
)
@pytest.mark.parametrize("place", ["prepacked", "in_place"])
def test_products_match_numpy(graph, case, place):
    said = graph(case, place)
    assert "quantjit: served" in said and "served 0" not in said
    assert "stays with ggml" not in said and "cannot" not in said


@pytest.mark.parametrize("place", ["prepacked", "in_place"])
def test_a_product_of_an_unknown_form_is_left_to_ggml(graph, place):
    said = graph("unknown_forms", place)
    assert "served 0 matmuls" in said
    assert said.count("so ggml computes it: it has an operand or a parameter") == 1


@pytest.mark.parametrize("place", ["prepacked", "in_place"])
def test_a_reference_gets_ggmls_bits(graph, place):
    assert "served 0 matmuls" in graph("reference", place)


@pytest.mark.parametrize("place", ["prepacked", "in_place"])
def test_ggml_computes_a_product_for_which_memory_runs_out(graph, place):
    assert "so ggml computes it: out of memory" in graph("without_memory", place)


def test_an_expert_that_does_not_exist_fails_the_graph(graph):
    assert "chooses expert 2" in graph("missing_expert")


def test_other_uses_of_a_packed_weight_get_its_plain_bytes(graph):
    assert "q6_K tensor of 40 x 256: GET_ROWS needs its plain bytes" in graph("other_uses")


def test_in_place_only_whole_rows_of_weights_are_served(graph):
    assert "served 2 matmuls" in graph("views", "in_place")  # on one thread and on three


def test_eight_bit_floats_are_served_at_any_size(graph):
    said = graph("eight_bit_floats", "in_place", mode="i8")
    if "no F8 type" in said:
        pytest.skip("this ggml has no F8 type")
    assert "served 2 matmuls" in said


def test_in_place_gives_the_bits_of_panels(graph):
    assert "served 4 matmuls" in graph("same_bits", mode="i8")


@pytest.mark.parametrize(
    ("case", "reason"),
    [("newer_api", "backend API, version 99"), ("other_layout", "a layout of buffer types")],
)
def test_it_steps_aside_from_an_unknown_ggml(graph, case, reason):
    said = graph(case)
    assert "not attached, because" in said and reason in said
