"""Models on rpc-servers on loopback, against the same servers without the plug-in."""

import re

import pytest
from logits import CHUNKS, PRODUCTS_OF, ROUNDED, served, wait_for

EXPERT_PRODUCTS = 3 * 2


@pytest.fixture
def server(start, shipped):
    def server(*launcher):
        program = shipped.host / "ggml-rpc-server"
        return start(*launcher, program, "-t", 1, QUANTJIT_VERBOSE=1)

    return server


def on(*ports):
    return ("--rpc", ",".join(f"127.0.0.1:{port}" for port in ports), "-ngl", 99)


@pytest.mark.parametrize("kind", ["dense", "experts"])
def test_two_servers_share_a_model(shipped, server, launcher, kind):
    model = shipped.model(kind, "Q4_K_M")
    with server() as (first, _), server() as (second, _):
        logits = shipped.logits(model, *on(first, second))
    with server(launcher) as (first, first_log), server(launcher) as (second, second_log):
        logs = (first_log, second_log)
        earlier_runs = shipped.runs
        for _ in range(2):
            divergence, said = shipped.compare(model, logits, *on(first, second))
            assert divergence < ROUNDED[kind]
            assert re.search(r"100% left; left mainly because they lie on RPC\d", said)
            visit = shipped.runs - earlier_runs
            wait_for(lambda visit=visit: all(log().count(" matmuls") == visit for log in logs))
            counts = [served(log()) for log in logs]
            assert min(counts) > 0 and sum(counts) == visit * CHUNKS * PRODUCTS_OF[kind]
            for log in logs:
                assert len(re.findall(r"(99|100)% served in place", log())) == visit


@pytest.mark.parametrize("prepack", [0, 1])
def test_experts_are_served_beside_a_device(shipped, server, prepack):
    """The server is a STAND-IN for a GPU."""
    model = shipped.model("experts", "Q4_K_M")
    with server() as (port, _):
        options = (*on(port), "--cpu-moe")
        logits = shipped.logits(model, *options)
        divergence, said = shipped.compare(model, logits, *options, QUANTJIT_PREPACK=prepack)
    assert served(said) == CHUNKS * EXPERT_PRODUCTS
    assert re.search(r"8\d% prepacked" if prepack else r"8\d% served in place", said)
    assert "because they lie on RPC0" in said
    assert divergence < ROUNDED["experts"]
