"""The plug-in must run wherever llama.cpp runs without it.

The rlimits are real. Cgroups and strict overcommit are STAND-INS; see fake_files.c.
"""

import json
import os
import subprocess

import pytest
from logits import PRODUCTS, served

MIB = 1 << 20
# What the plug-in's own libraries may map. A copy of the small model takes over 12 MiB more.
OVERHEAD_MIB = 6
# Three quarters of 1000 MiB hold this many of the stand-in host's tensors, of 17 MiB each.
FIT = 44
MACHINE = {
    "proc/meminfo": "MemTotal: 8192000 kB\nMemAvailable: 8000000 kB\nSwapTotal: 0 kB\n",
    "proc/sys/vm/overcommit_memory": "0",
    "proc/self/status": "RssAnon: 0 kB\n",
}
GROUP = {"proc/self/cgroup": "0::/a/b\n", "sys/fs/cgroup/a/b/memory.max": 1000 * MIB}


def limited(flag, mebibytes, *command):
    return ["sh", "-c", f'ulimit {flag} {mebibytes << 10} && exec "$@"', "sh", *map(str, command)]


def least_limit(flag, command):
    """The MiB that `command` needs, to within two."""
    low, high = 0, 4096
    while high - low > 2:
        middle = (low + high) // 2
        result = subprocess.run(
            limited(flag, middle, *command),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=False,
        )
        low, high = (low, middle) if result.returncode == 0 else (middle, high)
    return high


@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_it_runs_under_the_tightest_limit_of_stock(
    generated, launcher, completion, flag, monkeypatch
):
    # malloc reserves 64 MiB for a thread only if it can, so more room could mean less.
    monkeypatch.setenv("MALLOC_ARENA_MAX", "1")
    # Its KV cache is ten times the model, so there seems to be room while the weights are placed.
    command = completion("Q8_0", "-c", 32768, "-fit", "off")
    limit = least_limit(flag, command) + OVERHEAD_MIB
    stock, _ = generated(*limited(flag, limit, *command))
    tokens, said = generated(*limited(flag, limit, launcher, *command), QUANTJIT_VERBOSE=1)
    assert tokens == stock
    assert "100% served in place" in said
    assert served(said) >= 2 * PRODUCTS


@pytest.mark.parametrize(("mebibytes", "taken"), [(4096, 0), (1 << 26, 50)])
def test_only_a_limit_far_beyond_the_memory_allows_a_copy(stand_in, mebibytes, taken):
    result = stand_in("one_model", limited("-v", mebibytes), OPENBLAS_NUM_THREADS=1)
    assert json.loads(result.stdout) == taken
    assert ("in place because under ulimit -v a copy" in result.stderr) == (taken == 0)


def test_it_loads_where_no_thread_can_start(stand_in):
    result = stand_in("without_threads")
    if "does not hold" in result.stdout:
        pytest.skip("this system does not enforce RLIMIT_NPROC")
    assert json.loads(result.stdout) is True
    assert "cannot" not in result.stderr


@pytest.fixture
def on_machine(stand_in, fake_files, tmp_path):
    def on_machine(case, files, **variables):
        for name, text in (MACHINE | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(text))
        result = stand_in(case, LD_PRELOAD=fake_files, FAKE_ROOT=tmp_path, **variables)
        return json.loads(result.stdout), result.stderr

    return on_machine


@pytest.mark.parametrize(
    ("case", "taken"),
    [
        ("two_models", [30, FIT - 30, FIT]),
        ("two_at_once", [30, FIT - 30]),
        ("nameless_model", FIT),
        ("rehearsed", FIT),
    ],
)
def test_each_live_model_counts_once(on_machine, case, taken):
    assert on_machine(case, GROUP)[0] == taken


def test_a_model_that_is_in_memory_is_not_counted_again_as_used(on_machine):
    """The files cannot change between loads, so they show the first model from the start."""
    files = {
        "sys/fs/cgroup/a/b/memory.current": 510 * MIB,
        "proc/self/status": "RssAnon: 522240 kB",
    }
    first, second, _ = on_machine("two_models", GROUP | files)[0]
    assert (first, second) == (21, 16)  # three quarters of 490 MiB; and then of 490 + 21 * 17


@pytest.mark.parametrize(
    "files",
    [
        {
            "sys/fs/cgroup/a/b/memory.max": "max",
            "sys/fs/cgroup/a/memory.max": 4000 * MIB,
            "sys/fs/cgroup/a/memory.current": 3900 * MIB,
            "sys/fs/cgroup/a/memory.stat": f"active_file {100 * MIB}\ninactive_file {300 * MIB}\n",
        },
        {"sys/fs/cgroup/a/memory.high": 500 * MIB},
        {
            "proc/self/cgroup": "4:memory:/docker/id/job\n",
            "proc/self/mountinfo": "40 36 0:36 /docker/id /sys/fs/cgroup/memory rw - cgroup\n",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": 2000 * MIB,
            "sys/fs/cgroup/memory/job/memory.usage_in_bytes": 1600 * MIB,
            "sys/fs/cgroup/memory/job/memory.stat": f"total_inactive_file {100 * MIB}\n",
        },
        {"proc/meminfo": "MemTotal: 8192000 kB\nMemAvailable: 512000 kB\n"},
    ],
    ids=["parent", "throttled", "container", "machine"],
)
def test_what_others_use_counts(on_machine, files):
    """Each leaves 500 MiB."""
    taken, said = on_machine("one_model", GROUP | files)
    assert taken == FIT // 2
    assert "850.0 MiB of weights: 44% prepacked, 56% served" in said and "three quarters" in said


@pytest.mark.parametrize(("limit_mib", "taken"), [(4000, 0), (8000 + 1000 + 350, 10)])
def test_strict_overcommit_keeps_room_for_the_context(on_machine, limit_mib, taken):
    commits = f"CommitLimit: {limit_mib << 10} kB\nCommitted_AS: 1024000 kB\n"
    files = {"proc/sys/vm/overcommit_memory": 2, "proc/meminfo": MACHINE["proc/meminfo"] + commits}
    result, said = on_machine("one_model", files)
    assert result == taken
    assert "under strict overcommit" in said


@pytest.mark.parametrize(("magic", "taken"), [(b"GGUF", 0), (b"data", 5)])
def test_nothing_is_copied_of_a_model_beyond_the_memory(on_machine, tmp_path, magic, taken):
    (tmp_path / "file").write_bytes(magic)
    os.truncate(tmp_path / "file", 1001 * MIB)
    result, said = on_machine("open_file", GROUP, OPEN_FILE=tmp_path / "file")
    assert result == taken
    assert ("larger than the memory" in said) == (taken == 0)


def test_on_two_nodes_the_text_is_the_same(generated, launcher, completion, two_nodes):
    command = completion("Q8_0", "-t", 3, "-n", 8)
    expected, _ = generated(launcher, *command)
    for prepack in (0, 1):
        variables = two_nodes | {"QUANTJIT_PREPACK": prepack}
        tokens, said = generated(launcher, *command, "--numa", "distribute", **variables)
        assert "on 2 nodes" in said
        assert tokens == expected
