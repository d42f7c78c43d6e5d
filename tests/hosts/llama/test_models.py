"""Generated models through llama-perplexity, against the same program without the plug-in."""

import re
from pathlib import Path

import models
import pytest
from logits import ARCHITECTURES, CHUNKS, CONTEXT, EXACT, PRODUCTS, PRODUCTS_OF, ROUNDED, served

BUILTIN = Path(__file__).resolve().parents[3] / "formats" / "builtin"


@pytest.mark.parametrize(("recipe", "prepack"), [("Q4_K_M", 1), ("Q4_K_M", 0), ("Q5_1", "")])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_it_serves_every_product_and_stays_close_to_stock(bench, kind, recipe, prepack):
    model = bench.model(kind, recipe)
    divergence, said = bench.compare(model, bench.logits(model), QUANTJIT_PREPACK=prepack)
    assert served(said) == CHUNKS * PRODUCTS_OF[kind]
    assert (" 0% served in place" if prepack == 1 else ": 0% prepacked") in said
    assert divergence < ROUNDED[kind]
    assert "declined" not in said


@pytest.mark.parametrize("batch", [1, 19])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_exact_mode_equals_the_dequantized_model(bench, kind, batch):
    logits = bench.logits(bench.model(kind, "Q4_K_M", "F32"))
    model = bench.model(kind, "Q4_K_M")
    options = ("-ub", batch, "-t", 3 if batch > 1 else 1)
    divergence, said = bench.compare(
        model, logits, *options, QUANTJIT_ACT="f32", QUANTJIT_PREPACK=int(batch > 1)
    )
    assert served(said) >= CHUNKS * (CONTEXT // batch) * (PRODUCTS - 4)
    assert divergence < EXACT


@pytest.mark.parametrize("options", [["--no-repack"], ["--no-repack", "-ot", "exps=CPU"]])
def test_it_serves_what_it_is_not_offered(bench, options):
    model = bench.model("experts", "Q4_K_M")
    divergence, said = bench.compare(model, bench.logits(model), *options, QUANTJIT_PREPACK=1)
    assert served(said) == CHUNKS * PRODUCTS_OF["experts"]
    assert "0% prepacked, 100% served in place" in said and "for no repacking" in said
    assert divergence < ROUNDED["experts"]


@pytest.mark.parametrize("recipe", ["F16", "BF16"])
def test_floats_are_served_where_that_is_faster(bench, recipe):
    model = bench.model("dense", recipe)
    logits = bench.logits(model)

    def count(batch, **variables):
        divergence, said = bench.compare(
            model, logits, "-ub", batch, QUANTJIT_ACT="i8", **variables
        )
        assert divergence < ROUNDED["dense"]
        assert "ggml is faster on small matrices of floats" in said
        assert ("ggml keeps batches of under 64 rows" in said) == (not variables)
        asks_for_bf16 = "bf16.batched" in said or "serves bf16" in said
        assert asks_for_bf16 == (recipe == "BF16" and served(said) > 0)
        return served(said)

    # K and V are small. The last layer's feed-forward and the output see half of the tokens.
    assert count(CONTEXT) == CHUNKS * (PRODUCTS - 4 - 4)
    assert count(CONTEXT // 2) == 0
    assert count(CONTEXT, QUANTJIT_PREPACK=1) == CHUNKS * (PRODUCTS - 4)
    divergence, said = bench.compare(model, logits, "-ub", CONTEXT)
    assert divergence < ROUNDED["dense"] and served(said) == CHUNKS * (PRODUCTS - 4 - 4)


def test_a_lora_applies(bench):
    model, lora = bench.model("dense", "Q4_K_M"), bench.folder / "lora.gguf"
    models.write_lora(lora, ARCHITECTURES["dense"])
    logits = bench.logits(model, "--lora", lora)
    divergence, said = bench.compare(model, logits, "--lora", lora)
    assert served(said) == CHUNKS * (PRODUCTS + 2 * 2 * 2)  # A and B, of two matrices a layer
    assert divergence < ROUNDED["dense"]
    assert bench.compare(model, logits)[0] > 100 * ROUNDED["dense"]


def test_it_prints_two_lines_unless_asked(bench):
    model = bench.model("dense", "Q4_K_M")
    _, said = bench.compare(
        model, bench.logits(model), "-fa", "on", QUANTJIT_VERBOSE=0, QUANTJIT_PREPACK=1
    )
    assert re.fullmatch(
        r"quantjit: attached to ggml \S+, with \S+ kernels and auto activations\n"
        r"quantjit: \S+ MiB of weights: 100% prepacked, 0% served in place, 0% left",
        said,
    )


def test_the_isa_and_the_profile_apply(bench):
    model, profile = bench.model("dense", "Q4_K_M"), bench.folder / "profile.toml"
    profile.write_text("not a profile")
    divergence, said = bench.compare(
        model, bench.logits(model), QUANTJIT_ISA="scalar", QUANTJIT_PROFILE=profile
    )
    assert "with scalar kernels" in said and "profile.toml" in said
    assert served(said) == CHUNKS * PRODUCTS
    assert divergence < ROUNDED["dense"]


def test_a_tuned_profile_chooses_the_kernels(bench):
    model, profile = bench.model("dense", "Q4_K_M"), bench.folder / "tuned.toml"
    jitbench = bench.launcher.with_name("jitbench")
    if not jitbench.exists():
        pytest.skip("jitbench, which writes the profile, is not built")
    bench.run(jitbench, "tune", model, "--act", "i8", "--budget", 1, "--profile", profile)
    head, *entries = profile.read_text().split("[[cpu.")
    text = "[[cpu.".join(
        [head, *(e.replace('"panel"', '"all"') for e in entries if '"panel"' in e)]
    )
    profile.write_text(re.sub("knobs = .*", "knobs = { tile_rows = 7 }", text))
    divergence, said = bench.compare(model, bench.logits(model), QUANTJIT_PROFILE=profile)
    assert ", tuned" in said and ".batched7x" in said
    assert divergence < ROUNDED["dense"]


@pytest.mark.parametrize(
    ("recipe", "variables", "reason"),
    [
        ("Q4_K_M", {"QUANTJIT_ACT": "f16"}, "not attached, because QUANTJIT_ACT is 'f16'"),
        ("F32", {"QUANTJIT_VERBOSE": 0, "QUANTJIT_FUSE": 0}, "f32 is not quantized"),
    ],
)
def test_it_says_why_it_did_nothing(bench, recipe, variables, reason):
    model = bench.model("dense", recipe)
    divergence, said = bench.compare(model, bench.logits(model), **variables)
    assert reason in said
    assert divergence < EXACT


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        ({"[[16, 8], [2, 4]]": "[[32, 4]]"}, "decode it differently"),
        (
            {"block_weights = 32": "block_weights = 16", "= 18": "= 10", "[[16, 8]": "[[8, 8]"},
            "32 weights in 18 bytes, and the descriptor's hold 16 in 10",
        ),
    ],
)
def test_a_type_that_differs_from_its_descriptor_stays_with_ggml(bench, tmp_path, edits, reason):
    descriptor = (BUILTIN / "q4_0.toml").read_text()
    for old, new in edits.items():
        descriptor = descriptor.replace(old, new)
    (tmp_path / "q4_0.toml").write_text(descriptor)
    model = bench.model("dense", "Q4_0")
    divergence, said = bench.compare(model, bench.logits(model), QUANTJIT_FORMAT_PATH=tmp_path)
    assert reason in said
    assert served(said) == CHUNKS  # the output, which is Q6_K
    assert divergence < ROUNDED["dense"]
