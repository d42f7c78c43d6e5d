"""jitbench tune, and reports. What a search keeps depends on timing, so no test asserts it."""

import json
import re
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor

import pytest

QUICK = ("tune", "--format", "q4_0", "--act", "i8", "--threads", 1)
BENCH = ("bench", "--n", 32, "--k", 64, "--m", "1,9", "--act", "i8", "--rounds", 1, "--in-cache")


@pytest.fixture(scope="module")
def edited():
    """Keeps the text of the first profile, since each search takes a second."""
    return []


@pytest.fixture
def profile(jitbench, tmp_path, edited):
    """A profile that sets one knob for q4_0."""
    path = tmp_path / "quantjit-profile.toml"
    if not edited:
        jitbench(*QUICK, "--budget", 1, QUANTJIT_PROFILE="")
        text = re.sub(r"knobs = .*", "knobs = {}", path.read_text())
        edited.append(re.sub(r'knobs = {}(?=\norder = "panel")', "knobs = { streams = 7 }", text))
    path.write_text(edited[0])
    return path


def test_a_search_leaves_a_usable_profile(jitbench, tmp_path):
    result = jitbench(*QUICK, "--budget", 2, "--profile", "p.toml")
    assert re.search(r"q4_0 +i8 +panel +[1-9]", result.stdout)
    assert "rejected" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["p.toml"]
    assert "set aside" not in jitbench(*BENCH, "--format", "q4_0", QUANTJIT_PROFILE="p.toml").stderr


def test_a_cache_is_tuned_alone(jitbench, tmp_path):
    arguments = ("tune", "--cache", "q8_0", "--act", "i8", "--threads", 1, "--profile", "p.toml")
    result = jitbench(*arguments, "--budget", 2)
    assert re.search(r"profile\nq8_0 +i8 +cache +[1-9].*\nTo use", result.stdout)
    assert "rejected" not in result.stderr
    assert "compare products" in jitbench(*arguments, "--report", "r.html", ok=False).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["p.toml"]


def test_earlier_results_stay(jitbench, profile):
    profile.rename(profile.with_name("mine.toml"))
    jitbench("tune", "--format", "q8_0", "--budget", 1, QUANTJIT_PROFILE="mine.toml")
    result = jitbench(*QUICK, "--format", "q8_0", "--budget", 0, QUANTJIT_PROFILE="mine.toml")
    assert re.search(r"q4_0 .* streams=7\nq8_0 ", result.stdout)


def test_a_search_keeps_the_users_text(jitbench, profile):
    text = "# mine\n" + profile.read_text().replace("streams = 7 }", "streams=7 }  # by hand")
    profile.write_text(text)
    jitbench("tune", "--format", "q8_0", "--budget", 1, "--profile", profile)
    assert profile.read_text().startswith(text)
    assert 'format = "q8_0"' in profile.read_text()


def test_two_tuners_write_one_file(jitbench, tmp_path):
    def tune(formats):
        return jitbench(
            "tune", "--format", formats, "--act", "i8,f32", "--budget", 1, "--profile", "p.toml"
        )

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(tune, ["q4_0,q4_1,q5_0,q5_1", "q2_k,q3_k,q4_k,q5_k"]))
    assert not any("set aside" in result.stderr for result in results)
    assert (tmp_path / "p.toml").read_text().count("content =") == 16


def test_a_damaged_profile_is_reported_and_kept(jitbench, tmp_path):
    (tmp_path / "p.toml").write_text("version = [")
    result = jitbench(*BENCH, "--format", "q4_0", QUANTJIT_PROFILE="p.toml")
    assert "set aside: p.toml:1" in result.stderr
    assert "p.toml.damaged-1" in jitbench(*QUICK, "--budget", 1, "--profile", "p.toml").stderr
    assert (tmp_path / "p.toml.damaged-1").read_text() == "version = ["


def test_showing_writes_nothing(jitbench, profile, tmp_path):
    profile.write_text(profile.read_text() + "# my note\n")
    (tmp_path / "notes.txt").write_text("no profile")

    def files():
        return {path: (path.read_bytes(), path.stat().st_ino) for path in tmp_path.iterdir()}

    def show(*arguments, named=""):
        return jitbench(
            *QUICK, "--format", "q8_0", "--budget", 0, *arguments, QUANTJIT_PROFILE=named
        )

    before = files()
    assert "streams=7" in show().stdout
    assert "streams=7" in show("--profile", profile).stdout
    assert "set aside" in show("--profile", "notes.txt").stderr
    assert "there is no profile" in show("--profile", "absent.toml").stderr
    assert "there is no profile" in show(named="absent.toml").stderr
    assert files() == before


def test_showing_starts_no_profile(jitbench, tmp_path):
    assert "there is no profile" in jitbench(*QUICK, "--budget", 0, QUANTJIT_PROFILE="").stderr
    assert not list(tmp_path.iterdir())


def test_another_cpus_entries_are_reported_and_kept(jitbench, profile):
    profile.write_text(profile.read_text().replace('[[cpu."', '[[cpu."Newer '))
    result = jitbench(*QUICK, "--budget", 0, "--profile", profile)
    assert "it was tuned on 'Newer " in result.stderr
    assert "the defaults" in result.stdout
    jitbench(*QUICK, "--budget", 1, "--profile", profile)
    assert "streams = 7" in profile.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--isa", "scalar"), "nothing to tune"),
        (("--budget", "soon"), "not a whole number"),
        (("--profile", "missing/p.toml"), "cannot write the profile"),
        (("--profile", "."), "no regular file"),
        (("--profile", "p.toml", "--report", "missing/r.html"), "cannot write missing/r.html"),
        (("--profile", "p.toml", "--report", "p.toml"), "is also the input"),
    ],
)
def test_mistakes_fail_before_the_search(jitbench, arguments, message):
    result = jitbench(*QUICK, *arguments, ok=False)
    assert message in result.stderr
    assert result.stdout == ""


def read_report(path):
    """The text of a page, which must be well formed and need nothing else."""
    page = ET.parse(path).getroot()
    assert len(page.findall(".//{*}svg")) == 2
    assert not page.findall(".//script") + page.findall(".//*[@src]") + page.findall(".//*[@href]")
    assert not re.search(r"\b(nan|inf)\b", path.read_text())
    return "\n".join(page.itertext())


def test_tune_reports_against_the_defaults(jitbench, profile, tmp_path):
    jitbench(*QUICK, "--budget", 0, "--profile", profile, "--report", "r.html")
    text = read_report(tmp_path / "r.html")
    for part in ("reading memory", "f32 FMA", "integer dot product", "x defaults", "M = 512"):
        assert part in text


@pytest.mark.parametrize("isa", ["scalar", "avx2"])
def test_bench_reports_beside_its_json(jitbench, tmp_path, isa):
    result = jitbench(*BENCH, "--format", "q4_0", "--isa", isa, "--json", "--report", "r.html")
    assert len(json.loads(result.stdout)) == 2
    assert "q4_0 32 x 64, M = 9, i8, panel" in read_report(tmp_path / "r.html")


def test_a_descriptor_is_not_taken_for_a_damaged_profile(jitbench, tmp_path):
    (tmp_path / "f.toml").write_text(jitbench("formats", "q4_0").stdout)
    result = jitbench("tune", "--format", "f.toml", "--profile", "f.toml", ok=False)
    assert "is also the input" in result.stderr
    result = jitbench(*QUICK, ok=False, QUANTJIT_FORMAT_PATH=".", QUANTJIT_PROFILE="")
    assert "quantjit-profile.toml lies on QUANTJIT_FORMAT_PATH" in result.stderr


def test_a_formats_name_cannot_carry_markup(jitbench, tmp_path):
    """That is all the text from a descriptor or a model that reaches a report, JSON or perf."""
    descriptor = jitbench("formats", "q4_0").stdout
    for name in ("<b>", r"a\nb", r"\"", r"\u001b[2J", r"\u009b2J", "a b"):
        (tmp_path / "f.toml").write_text(descriptor.replace('"q4_0"', f'"{name}"'))
        assert "a name has" in jitbench(*BENCH, "--format", "f.toml", ok=False).stderr
