"""jitbench compare, on stand-ins for llama-bench that print canned speeds."""

import json
import re
import sys
from xml.etree import ElementTree

import gguf
import numpy as np
import pytest
from gguf_files import finish
from systems import needs

pytestmark = needs("scripts that run as programs")

# `speeds` has, for each setting, the tokens a second in prompts and in generation.
STAND_IN = """#!{python} -S
import json, os, sys
arguments = sys.argv[1:]
if "--help" in arguments:
    sys.exit(print("-p, --n-prompt -n, --n-gen", {options!r}))
launched = "quantjit" in os.environ.get("LD_PRELOAD", "")
given = dict(zip(arguments[::2], arguments[1::2]))
setting = "quantjit" if launched else given.get("--repack", given.get("-rtr", ""))
with open("runs", "a") as runs:
    print(os.path.basename(sys.argv[0]), setting, *arguments, file=runs)
if launched:
    assert os.environ["QUANTJIT_PREPACK"] == "early"
    print({plugin_says!r}, file=sys.stderr)
prompt, generation = {speeds!r}[setting]
tests = [(int(p), 0) for p in given["-p"].split(",")] + [(0, int(given["-n"]))]
if "-gp" in given:
    tests.append(tuple(map(int, given["-gp"].split(","))))
{mishap}
print("[")
for p, n in filter(any, tests):
    ns = 1e9 * (n / generation if n else p / prompt)
    print("a line among the results")
    print(json.dumps(dict(n_prompt=p, n_gen=n, samples_ns=[9 * ns, ns, ns]), indent=2), ",")
print("]", flush=True)
os._exit(0)
"""
STOCK = {"quantjit": (600, 30), "0": (100, 25), "1": (200, 20)}
PEER = {"0": (150, 10), "1": (400, 15)}


@pytest.fixture
def stand_in(tmp_path):
    def write(name, options, speeds, mishap="", plugin_says="quantjit: attached"):
        (tmp_path / name).write_text(
            STAND_IN.format(
                python=sys.executable,
                options=options,
                speeds=speeds,
                mishap=mishap,
                plugin_says=plugin_says,
            )
        )
        (tmp_path / name).chmod(0o755)

    write("stock", "--n-depth --repack", STOCK)
    write("ik", "-gp <pp,tg> -rtr", PEER)
    return write


@pytest.fixture
def compare(jitbench, stand_in, tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_expert_count(4)
    writer.add_expert_used_count(1)
    writer.add_tensor("output.weight", np.ones((100, 50), np.float16))
    writer.add_tensor("blk.0.ffn_up_exps.weight", np.ones((4, 100, 50), np.float16))
    finish(writer)

    def run(*arguments, program="./stock", rounds=1, **options):
        common = ("m.gguf", "--llama-bench", program, "--threads", 1, "--rounds", rounds)
        return jitbench("compare", *common, *arguments, **options)

    return run


def runs_in(folder):
    return (folder / "runs").read_text().splitlines()


def test_each_side_counts_at_its_best_setting_for_each_test(compare, tmp_path):
    result = compare("--peer", "./ik", "--chart", "bars.svg", rounds=2)
    rows = [re.split("  +", line) for line in result.stdout.split("\n\n")[1].splitlines()[1:]]
    prompt = ["600.0", "200.0", "--repack 1", "3.00x", "400.0", "-rtr 1", "1.50x", "1.50x"]
    assert rows == [
        ["prompt of 512", *prompt],
        ["4 tokens", *prompt],
        ["16 tokens", *prompt],
        ["generation", "30.0", "25.0", "--repack 0", "1.20x", "15.0", "-rtr 1", "2.00x", "1.20x"],
    ]
    first = ["stock quantjit", "stock 0", "stock 1", "ik 0", "ik 1"]
    second = ["ik 1", "stock 1", "stock 0", "stock quantjit"]
    assert [run.split(" -m ")[0] for run in runs_in(tmp_path)] == first + second
    assert "peer -rtr 0 is dropped" in result.stderr
    assert "round 2 of 2, quantjit" in result.stderr
    bars = list(ElementTree.parse(tmp_path / "bars.svg").getroot().itertext())
    assert bars.count("400.0 tokens/s") == 3


def test_several_models_are_timed_in_turn_and_share_a_chart(compare, tmp_path):
    (tmp_path / "second.gguf").write_bytes((tmp_path / "m.gguf").read_bytes())
    result = compare("second.gguf", "--chart", "bars.svg")
    assert re.findall(r"Tokens/s of (\S+):", result.stdout) == ["m.gguf", "second.gguf"]
    texts = ElementTree.parse(tmp_path / "bars.svg").getroot().itertext()
    assert [text for text in texts if "," in text] == ["m, prompt of 512", "second, prompt of 512"]


def test_a_depth_a_cache_and_further_arguments_reach_each_program(compare, tmp_path):
    options = ("--depth", 100, "--cache", "q8_0", "--args", "-ub 64", "--peer-args", "-mla 2")
    result = compare("--peer", "./ik", "--json", *options)
    for run in runs_in(tmp_path):
        assert "-t 1 -fa 1 -ctk q8_0 -ctv q8_0" in run
        assert ("-gp 100,32 -mla 2" if run.startswith("ik") else "-d 100 -ub 64") in run
    assert "./ik can time only generation at a depth" in result.stderr
    report = json.loads(result.stdout)
    assert set(report["tests"]["4 tokens"]) == {"quantjit", "stock", "over_stock"}
    generation = report["tests"]["generation"]
    assert generation["over_peer"] == pytest.approx(2)
    assert report["gb_per_token"] == pytest.approx(20000e-9)
    assert generation["quantjit"]["share_of_memory"] == pytest.approx(
        30 * 20000e-9 / report["memory_gb_per_second"]
    )


def test_a_peer_that_cannot_run_the_model_is_left_out(compare, stand_in):
    stand_in("ik", "", {"": (1, 1)}, mishap="sys.exit('unknown architecture')")
    result = compare("--peer", "./ik")
    assert re.search("peer is left out.*status 1.*\n +unknown architecture", result.stderr)
    assert "over stock" in result.stdout
    assert "peer" not in result.stdout


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"mishap": "os.kill(os.getpid(), 9)"}, "crashed (Killed)"),
        ({"mishap": "tests *= 2"}, "did not print one result for 'prompt of 512'"),
        ({"mishap": "print('{ broken')"}, "printed results that cannot be read"),
        ({"mishap": "print('quantjit: attached', file=sys.stderr)"}, "ran with the plug-in"),
        ({"plugin_says": "quantjit: not attached"}, "ran without the plug-in"),
        ({"plugin_says": "quantjit: attached\nquantjit: served 0 matmuls"}, "no product to serve"),
    ],
)
def test_a_bad_run_is_an_error(compare, stand_in, fault, message):
    stand_in("stock", "--repack", STOCK, **fault)
    result = compare(ok=False)
    assert message in result.stderr
    assert not result.stdout


def test_an_unsuitable_program_is_an_error(compare, stand_in):
    assert "cannot run ./missing" in compare(program="./missing", ok=False).stderr
    assert "does not print the help of llama-bench" in compare(program="true", ok=False).stderr
    stand_in("stock", "", STOCK)
    assert "has no option for a depth" in compare("--depth", 1, ok=False).stderr
