import json
import os
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from conftest import ROOT
from systems import needs

BUILTIN = ROOT / "formats" / "builtin"
N, K = 32, 256
ROW_SCALED = """
version = 1
name = "rows"
block_weights = 1
block_bytes = 1
row_header_bytes = 5
value = "scale * q"
reserved = [{ scope = "row", byte = 4, width = 8 }]
[field]
scale = { type = "f32", scope = "row", bits = [{ byte = 0, width = 32 }] }
q = { type = "int", bits = [{ byte = 0, width = 8 }] }
"""


def descriptor(name, old="", new=""):
    text = (BUILTIN / f"{name}.toml").read_text()
    assert old in text
    return text.replace(old, new, 1)


def with_transform(name, stages):
    return f"transform = [{stages}]\n{descriptor(name)}"


@pytest.fixture
def decode(jitbench, tmp_path):
    """Writes random blocks to w.blocks, and returns what a descriptor makes of them."""

    def run(text, order="row-major"):
        sizes = dict(re.findall(r"^block_(\w+) = (\d+)", text, re.MULTILINE))
        shape = (N * K // int(sizes["weights"]), int(sizes["bytes"]))
        random = np.random.default_rng(1)
        blocks = random.integers(0, 256, shape, np.uint8)
        for byte in re.findall(r"byte = (\d+), width = 16 }", text):
            scales = random.uniform(0.5, 2, (len(blocks), 1)).astype("<f2")
            blocks[:, int(byte) : int(byte) + 2] = scales.view(np.uint8)
        blocks.tofile(tmp_path / "w.blocks")
        (tmp_path / "truth.toml").write_text(text)
        layout = ["--n", N, "--k", K, "--order", order]
        jitbench("dequant", "w.blocks", "--format", "truth.toml", *layout, "--out", "truth.npy")
        return np.load(tmp_path / "truth.npy")

    return run


@pytest.fixture
def check(jitbench, tmp_path):
    """Returns all that `check` prints about w.blocks."""

    def run(text, values, *options, ok=False):
        (tmp_path / "mine.toml").write_text(text)
        np.save(tmp_path / "w.npy", values)
        files = ["--blocks", "w.blocks", "--expect", "w.npy"]
        result = jitbench("check", "mine.toml", *files, "--isa", "scalar", *options, ok=ok)
        return result.stdout + result.stderr

    return run


def test_formats_lists_sizes_and_ids(jitbench, tmp_path):
    (tmp_path / "rows.toml").write_text(ROW_SCALED)
    listing = jitbench("formats", QUANTJIT_FORMAT_PATH=str(tmp_path)).stdout
    rows = {line.split()[0]: line.split()[1:] for line in listing.splitlines()[1:]}
    assert rows.keys() == {path.stem for path in BUILTIN.glob("*.toml")} | {"rows"}
    assert rows["q4_0"] == ["4.500", "32", "18", "2"]
    assert rows["rows"] == ["8.000", "1", "1", "-", "5"]


def test_formats_prints_the_exact_descriptor(jitbench):
    assert jitbench("formats", "Q4_K").stdout == descriptor("q4_k")
    assert "q4_k" in jitbench("formats", "q4_z", ok=False).stderr


def test_explain_maps_bytes_and_finds_an_element(jitbench):
    text = jitbench("explain", "q5_0", "--element", 57).stdout
    assert re.search(r"^ +15 +\| +q\[9\]\.0-3 +\| +\*q\[25\]\.0-3 +\|$", text, re.MULTILINE)
    assert re.search(r"q\[25\] +block 1 +byte 15 bits 4-7, byte 5 bit 1\n", text)
    assert "   :\n" in text
    assert len(re.findall(r"^(row-major|input-major|panel) +\d", text, re.MULTILINE)) == 6


def test_explain_shows_row_headers_and_reserved_bits(jitbench, tmp_path):
    (tmp_path / "rows.toml").write_text(ROW_SCALED)
    text = jitbench("explain", "rows.toml", "--element", 70).stdout
    assert re.search(r"Row header\n(.*\n){5} +4 +\| +- +\|", text)
    assert re.search(r"scale +row header .*\nq +block 70 ", text)


def test_explain_names_general_lowerings(jitbench):
    options = ["--order", "panel", "--act", "i8", "--isa", "avx512", "--m", 64]
    text = jitbench("explain", "iq2_xxs", *options).stdout
    assert re.search(r"expand \+ [\d.]+ multiply .*general: q \(a lookup in 4 parts", text)
    assert "general: q (gathers" in jitbench("explain", "iq1_s", *options).stdout


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
@needs("pseudo-terminal")
def test_explain_colours_only_a_willing_terminal(jitbench, no_color, coloured):
    piped = jitbench("explain", "f16", NO_COLOR=no_color)
    assert "\x1b" not in piped.stdout
    reader, terminal = os.openpty()
    variables = os.environ | {"NO_COLOR": no_color, "TERM": "xterm"}
    subprocess.run(piped.args, stdout=terminal, env=variables, check=True)
    assert (b"\x1b[" in os.read(reader, 4096)) == coloured
    os.close(reader)
    os.close(terminal)


def test_the_svg_labels_every_entry(jitbench, tmp_path):
    jitbench("explain", "q4_0", "--svg", "map.svg")
    texts = {element.text for element in ElementTree.parse(tmp_path / "map.svg").iter()}
    assert {f"q[{i}]" for i in range(32)} | {"d.0-7", "d.8-15", "byte 17"} <= texts


@pytest.mark.parametrize(
    ("isa", "pattern"),
    [("avx2", "vpmaddubsw ymm"), ("avx-vnni", "vpdpbusd ymm"), ("avx512-vnni", "vpdpbusd zmm")],
)
def test_disasm_needs_no_cpu_support(jitbench, isa, pattern):
    options = ["--isa", isa, "--act", "i8", "--m", 32]
    text = jitbench("disasm", "q4_0", *options, QUANTJIT_ISA="scalar").stdout
    assert pattern in text
    assert len(re.findall(r" ret$", text, re.MULTILINE)) == 2


@pytest.mark.parametrize(("mode", "product"), [("w8a8", "tdpbsud"), ("bf16", "tdpbf16ps")])
def test_the_loop_for_amx_loads_one_tile_for_each_product(jitbench, mode, product):
    options = ["disasm", "q4_k", "--isa", "amx", "--act", mode, "--m"]
    text = jitbench(*options, 512, QUANTJIT_ISA="scalar").stdout
    start = int(re.findall(r"jnz (\w+)", text)[-1], 16)
    loop = text[text.rindex(f"{start:6X}  ") : text.rindex("jnz")]
    assert [loop.count(word) for word in (product, "tileloadd", "tilestored")] == [4, 4, 0]
    assert text.count("tilestored") == 4
    assert "tmm" not in jitbench(*options, 1).stdout


def test_disasm_prints_the_plan(jitbench):
    assert "loop units" in jitbench("disasm", "q4_0", "--plan").stdout


def test_check_accepts_the_golden_vectors(jitbench, golden):
    formats = json.loads((golden / "index.json").read_text())["formats"]
    for name in ("q4_1", "turbo3"):
        files = ["--blocks", golden / f"{name}.blocks", "--expect", golden / f"{name}.f32"]
        text = jitbench("check", name, *files).stdout
        assert f"all {formats[name]['rows'] * formats[name]['cols']} match" in text
        assert "Kernels: ok" in text


def test_check_allows_other_rounding_and_no_more(decode, check):
    text = descriptor("q4_0")
    values = decode(text)
    assert "within 4 ulps" in check(text, np.nextafter(values, np.float32(99)), ok=True)
    values[3, 49] += 1e-4
    report = check(text, values)
    assert "1 of 8192 values differ" in report
    assert "row 3, element 49" in report
    assert re.search(r"q\[17\] +block 1 +byte 3 bits 4-7 +0b[01]{4} +\d+\n", report)
    assert "Likely cause" not in report


@pytest.mark.parametrize(
    ("name", "right", "wrong", "moved"),
    [
        ("q4_0", "[[16, 8], [2, 4]]", "[[32, 4]]", "values"),
        ("q8_0", "[[32, 8]]", "[[4, 64], [8, 8]]", "values"),
        ("tq2_0", "[[32, 8], [4, 2], [2, 256]]", "[[256, 2]]", "values"),
        ("turbo4", "[[128, 4]]", "[[64, 8], [2, 4]]", "values"),
        ("q4_k", "[[32, 8], [2, 4], [4, 256]]", "[[256, 4]]", "entries of q"),
        ("q6_k", "[[16, 8]]", "[[2, 64], [8, 8]]", "entries of scale"),
    ],
)
def test_check_repairs_a_permutation(decode, check, name, right, wrong, moved):
    report = check(descriptor(name, right, wrong), decode(descriptor(name)))
    assert f"Likely cause: {moved} permuted within a block" in report
    assert re.search("Try: (.*)", report)[1] in descriptor(name)


def test_check_lists_an_irregular_permutation(decode, check):
    order = np.random.default_rng(2).permutation(32)
    values = decode(descriptor("q4_0")).reshape(-1, 32)[:, order].reshape(N, K)
    report = check(descriptor("q4_0"), values)
    assert " ".join(map(str, order)) in report
    assert "Try:" not in report
    assert "Other orders" not in report


def test_check_admits_that_one_block_is_too_few(decode, check, tmp_path):
    values = decode(descriptor("q4_0"))
    os.truncate(tmp_path / "w.blocks", 18)
    assert "Other orders fit too" in check(descriptor("q4_0"), values[0, :32][::-1])


def test_check_finds_the_block_order(decode, check):
    text = descriptor("q4_0")
    values = decode(text, "input-major")
    assert "cause: block order: the values match with --order input-major" in check(text, values)
    assert "bit for bit" in check(text, values, "--order", "input-major", ok=True)


def test_check_finds_swapped_dimensions(decode, check):
    for name in ("q4_0", "q4_k"):  # N is no whole number of q4_k blocks
        report = check(descriptor(name), decode(descriptor(name)).T)
        assert "cause: dimensions swapped" in report
        assert f"(N, K) = ({N}, {K})" in report
    values = decode(descriptor("q4_0"), "input-major")
    report = check(descriptor("q4_0"), values, "--order", "input-major", "--n", K, "--k", N)
    assert f"cause: dimensions swapped: the values match with --n {N} --k {K}" in report


HADAMARD = "{ hadamard = 64 }"
SIGNED = HADAMARD + ', { diagonal = "tq_signs" }'


@pytest.mark.parametrize(
    ("truth", "mine", "cause"),
    [
        (with_transform("q4_0", HADAMARD), descriptor("q4_0"), f"Try: transform = [{HADAMARD}]"),
        (with_transform("q4_0", SIGNED), descriptor("q4_0"), "transform missing: every 64"),
        (descriptor("q4_0"), with_transform("q4_0", SIGNED), "extra transform"),
        (descriptor("turbo3"), descriptor("turbo3", "signs2", "signs1"), "transform differs"),
        (descriptor("q4_0"), descriptor("q4_0", '"d *', '"-4 * d *'), "are -0.25 times"),
    ],
    ids=["hadamard", "missing", "extra", "differs", "factor"],
)
def test_check_names_transforms_and_factors(decode, check, truth, mine, cause):
    assert cause in check(mine, decode(truth))


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("q4_0", '"f16"', '"bf16"'),
        ("q4_1", "+ m", "- m"),
        ("q6_k", '"int"', '"uint"'),
        ("q4_k", "- dmin", "+ dmin"),
        ("iq4_nl", "iq4_values", "fp4_values"),
        ("iq2_xxs", "[4, 7], [8, 64]", "[8, 64], [4, 7]"),
        ("turbo3", "norm * q", "norm * (q + 0.01)"),
    ],
)
def test_check_invents_no_cause(decode, check, name, right, wrong):
    report = check(descriptor(name, right, wrong), decode(descriptor(name)))
    assert "No simple cause fits" in report
    assert "Likely cause" not in report


@pytest.mark.parametrize(
    ("name", "right", "wrong", "field"),
    [
        ("q4_0", "q - 8", "q - 7", "q"),
        ("q4_0", "(q - 8)", "q", "q"),
        ("q6_k", "q - 32", "q - 31", "q"),
        ("q3_k", "scale - 32", "scale + 0.5", "scale"),
    ],
)
def test_check_repairs_an_offset(decode, check, name, right, wrong, field):
    report = check(descriptor(name, right, wrong), decode(descriptor(name)))
    assert f"Likely cause: wrong offset of {field}:" in report
    assert re.search("Try: (.*)", report)[1] in descriptor(name)


def with_parts_swapped(name, first, second):
    before, rest = descriptor(name).split(first)
    between, after = rest.split(second)
    return before + second + between + first + after


@pytest.mark.parametrize(
    ("name", "mine", "field"),
    [
        ("q5_0", descriptor("q5_0", "[[32, 1]]", "[[4, 8], [8, 1]]"), "q"),
        ("q6_k", descriptor("q6_k", "[[32, 8], [4, 2], [2, 256]]", "[[256, 2]]"), "q"),
        ("q6_k", descriptor("q6_k", "[[64, 8], [2, 4], [2, 512]]", "[[256, 4]]"), "q"),
        ("q3_k", descriptor("q3_k", "[[4, 8], [4, 2]]", "[[16, 2]]"), "scale"),
        ("turbo3", descriptor("turbo3", "[[128, 1]]", "[[16, 8], [8, 1]]"), "q"),
        (
            "iq4_xs",
            with_parts_swapped(
                "iq4_xs",
                "byte = 4, width = 4, repeat = [[8, 4]]",
                "byte = 2, width = 2, repeat = [[8, 2]]",
            ),
            "scale",
        ),
    ],
    ids=["fifth bit", "high plane", "low plane", "of scales", "rotated", "low for high"],
)
def test_check_repairs_a_plane(decode, check, name, mine, field):
    values = decode(descriptor(name))
    report = check(mine, values)
    assert f"Likely cause: bits of {field} misplaced" in report
    advice = re.search("Try: (.*)", report)[1]
    mended = re.sub(rf"^{field}\.bits = \[.*?}},?\s*\]", advice, mine, flags=re.M | re.S)
    assert "match bit for bit" in check(mended, values, ok=True)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("byte = 0, width = 16", "byte = 2, width = 16", "dmin and d"),
        ("scale.bits = [\n", "min.bits = [\n", "min and scale"),
        ("byte = 4, width = 6", "byte = 8, width = 6", r"of min\[0..3\] and .* of scale\[0..3\]"),
        (
            "byte = 4, bit = 6",
            "byte = 8, bit = 6",
            r"bits 4-5 of scale\[4..7\] and bits 4-5 of min",
        ),
    ],
)
def test_check_finds_bits_that_two_fields_have_swapped(decode, check, first, second, cause):
    report = check(with_parts_swapped("q4_k", first, second), decode(descriptor("q4_k")))
    assert re.search(f"Likely cause: .*({cause}).* swapped", report)


def test_check_refuses_sizes_that_disagree(decode, check):
    text = descriptor("q4_0")
    values = decode(text)
    assert "check block_weights, block_bytes" in check(text, values[1:])
    assert "not 5 x 256" in check(text, values, "--n", 5, "--k", K)
    assert "holds no values" in check(text, values[:0])


def test_a_descriptors_comments_cannot_steer_the_terminal(jitbench, tmp_path):
    steering = "\x9b\u061c\u200e\u200f\u202e\u2066"
    text = f"#\tGröße {steering}\n" + descriptor("q4_0")
    (tmp_path / "f.toml").write_bytes(text.encode())
    escaped = "".join(f"\\x{byte:02x}" for byte in steering.encode())
    assert jitbench("formats", "f.toml").stdout == text.replace(steering, escaped)
    assert not set(steering) & set(jitbench("formats", f"{steering}.toml", ok=False).stderr)
