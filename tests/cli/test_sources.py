"""Rules for includes that the compiler does not enforce."""

import re

from conftest import ROOT

FOLDERS = ("formats", "jit", "dispatch", "runtime", "bench", "tests")
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.[ch]pp")
}


# Debian 12's fmt forgives includes on which later releases fail; tests/libraries/run has those.
def test_fmt_join_comes_from_its_own_header():
    users = [name for name, text in SOURCES.items() if "fmt::join" in text]
    assert users
    assert [name for name in users if "<fmt/ranges.h>" not in SOURCES[name]] == []


def test_nothing_counts_on_fmt_core():
    assert [name for name, text in SOURCES.items() if "<fmt/core.h>" in text] == []


def test_only_a_port_calls_the_operating_system():
    libraries = "fmt|toml\\+\\+|xbyak|hwy|quantjit|benchmark|Zydis|cpuinfo|[a-z]mmintrin"
    ports = "system/(linux|windows)/"
    system = re.compile(rf'#include <(csignal|(?!{libraries}).*\.h)>|"/(proc|sys)/|{ports}')
    users = {
        name
        for name, text in SOURCES.items()
        if not name.startswith("tests/") and system.search(text)
    }
    assert users
    assert {name for name in users if not re.match(r"runtime/system/\w+/", name)} == set()


def test_no_include_climbs_out_of_its_layer():
    assert [name for name, text in SOURCES.items() if '#include "../' in text] == []
