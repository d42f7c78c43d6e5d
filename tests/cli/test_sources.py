"""Debian 12's fmt forgives includes on which later releases fail; tests/libraries/run has those."""

from conftest import ROOT

FOLDERS = ("formats", "jit", "dispatch", "runtime", "bench", "tests")
SOURCES = {
    str(path.relative_to(ROOT)): path.read_text()
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.[ch]pp")
}


def test_fmt_join_comes_from_its_own_header():
    users = [name for name, text in SOURCES.items() if "fmt::join" in text]
    assert users
    assert [name for name in users if "<fmt/ranges.h>" not in SOURCES[name]] == []


def test_nothing_counts_on_fmt_core():
    assert [name for name, text in SOURCES.items() if "<fmt/core.h>" in text] == []
