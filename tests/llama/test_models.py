"""Generated models through llama-perplexity, against the same program without the plug-in."""

import functools
import re
from pathlib import Path

import models
import pytest

ARCHITECTURES = {
    "dense": models.Architecture(),
    "tied": models.Architecture(tied=True),
    "experts": models.Architecture(experts=5),
}
CONTEXT = 64
CHUNKS = 4
# Seven matrices a layer and the output. The router of the experts is not quantized.
PRODUCTS = 7 * 2 + 1
BUILTIN = Path(__file__).resolve().parents[2] / "formats" / "builtin"
# Mean Kullback-Leibler divergences. Rounded activations now and then pick another expert.
ROUNDED = {"dense": 1e-3, "tied": 1e-3, "experts": 2e-2}
EXACT = 1e-5


class Bench:
    def __init__(self, run, launcher, host, folder):
        self.run, self.launcher, self.host, self.folder = run, launcher, host, folder
        self.text = folder / "text"
        self.text.write_text(" ".join(str(number**3) for number in range(60)))
        self.model = functools.cache(self._model)
        self.logits = functools.cache(self._logits)

    def _model(self, kind, *recipes):
        """The model in F32, converted by each recipe in turn."""
        path = self.folder / f"{'-'.join((kind, *recipes))}.gguf"
        if recipes:
            source = self.model(kind, *recipes[:-1])
            self.run(self.host / "llama-quantize", "--allow-requantize", source, path, recipes[-1])
        else:
            models.write_model(path, ARCHITECTURES[kind])
        return path

    def command(self, model, logits, *options):
        fixed = f"-c {CONTEXT} -b {CONTEXT} --chunks {CHUNKS} -t 2 --no-warmup"
        fixed += " -fa off -ctk f32 -ctv f32"
        program = self.host / "llama-perplexity"
        return [program, "-m", model, "--kl-divergence-base", logits, *fixed.split(), *options]

    def _logits(self, model, *options):
        path = self.folder / f"{abs(hash((model, options)))}.logits"
        self.run(*self.command(model, path, "-f", self.text, *options))
        return path

    def compare(self, model, logits, *options, **variables):
        """The divergence from `logits` under the plug-in, and the plug-in's lines."""
        command = self.command(model, logits, "--kl-divergence", *options)
        result = self.run(self.launcher, *command, **{"QUANTJIT_VERBOSE": 1} | variables)
        divergence = float(re.search(r"Mean +KLD: +(\S+)", result.stdout + result.stderr)[1])
        return abs(divergence), "\n".join(re.findall(r"quantjit: .*", result.stderr))


@pytest.fixture(scope="session")
def bench(run, launcher, host, tmp_path_factory):
    return Bench(run, launcher, host, tmp_path_factory.mktemp("llama"))


def served(said):
    return int(re.search(r"quantjit: served (\d+) matmuls", said)[1])


@pytest.mark.parametrize("recipe", ["Q4_K_M", "Q5_1"])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_it_serves_every_product_and_stays_close_to_stock(bench, kind, recipe):
    model = bench.model(kind, recipe)
    divergence, said = bench.compare(model, bench.logits(model))
    assert served(said) == CHUNKS * PRODUCTS
    assert divergence < ROUNDED[kind]
    assert ("declined" in said) == (kind == "experts")


@pytest.mark.parametrize("batch", [1, 19])
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_exact_mode_equals_the_dequantized_model(bench, kind, batch):
    logits = bench.logits(bench.model(kind, "Q4_K_M", "F32"))
    model = bench.model(kind, "Q4_K_M")
    divergence, said = bench.compare(
        model, logits, "-ub", batch, "-t", 3 if batch > 1 else 1, QUANTJIT_ACT="f32"
    )
    assert served(said) >= CHUNKS * (CONTEXT // batch) * (PRODUCTS - 4)
    assert divergence < EXACT


def test_a_lora_applies(bench):
    model, lora = bench.model("dense", "Q4_K_M"), bench.folder / "lora.gguf"
    models.write_lora(lora, ARCHITECTURES["dense"])
    logits = bench.logits(model, "--lora", lora)
    divergence, said = bench.compare(model, logits, "--lora", lora)
    assert served(said) == CHUNKS * PRODUCTS
    assert divergence < ROUNDED["dense"]
    assert bench.compare(model, logits)[0] > 100 * ROUNDED["dense"]


def test_it_prints_one_line_unless_asked(bench):
    model = bench.model("dense", "Q4_K_M")
    _, said = bench.compare(model, bench.logits(model), QUANTJIT_VERBOSE=0)
    assert re.fullmatch(
        r"quantjit: attached to ggml \S+, with \S+ kernels and i8 activations", said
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
    ("recipe", "options", "variables", "reason"),
    [
        ("Q4_K_M", ["--no-repack"], {}, "leave out --no-repack"),
        ("Q4_K_M", [], {"QUANTJIT_ACT": "f16"}, "not attached, because QUANTJIT_ACT is 'f16'"),
        ("F16", [], {"QUANTJIT_VERBOSE": 0}, "f16 is not quantized"),
    ],
)
def test_it_says_why_it_did_nothing(bench, recipe, options, variables, reason):
    model = bench.model("dense", recipe)
    divergence, said = bench.compare(model, bench.logits(model, *options), *options, **variables)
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
