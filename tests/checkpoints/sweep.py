"""Runs each causal language model of transformers, tiny and random, through quantize_, Cache and
from_pretrained. Each must be right or raise an error. It exits with 1 if one is silently wrong."""

import argparse
import copy
import os
import resource
import signal
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable
from multiprocessing import Pipe
from typing import Any

import quantjit.torch as qt
import torch
import transformers
from tiny import tiny_model
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

IDS = torch.randint(3, 90, (2, 14), generator=torch.Generator().manual_seed(1))
PADDING = (torch.arange(14) >= torch.tensor([[3], [0]])).long()
TOLERANCE = 2e-4
MOST_BYTES, MOST_SECONDS = 8 << 30, 60


class Wrong(Exception):
    pass


class NoReference(Exception):
    """transformers itself fails."""


def require_near(what: str, result: torch.Tensor, expected: torch.Tensor) -> None:
    if result.shape != expected.shape:
        raise Wrong(f"{what} has another shape")
    # Some models rule tokens out with huge logits.
    result, expected = (logits.float().clamp(-1e4, 1e4) for logits in (result, expected))
    error = float((result - expected).norm() / expected[expected > -1e4].norm())
    if not error < TOLERANCE:
        raise Wrong(f"{what} is off by {error:.2g}")


def logits_of(model: Any) -> Any:
    torch.manual_seed(0)
    return model(IDS, use_cache=False).logits


def check_quantize(model: Any) -> None:
    """The reference has floats: those that the packed weights hold."""
    reference = copy.deepcopy(model)
    qt.quantize_(model, "q8_0", act="f32")
    for name, weight in model.named_parameters():
        if isinstance(weight, qt.PackedTensor):
            reference.get_parameter(name).copy_(weight.dequantize())
    require_near("the packed model", logits_of(model), logits_of(reference))
    try:
        expected = generated(reference)
    except Exception:
        return
    require_near("its generation", generated(model), expected)


def generated(model: Any, **options: Any) -> torch.Tensor:
    """The logits of each step, after prompts of which one is padded."""
    torch.manual_seed(0)
    output = model.generate(
        IDS,
        attention_mask=PADDING,
        max_new_tokens=3,
        min_new_tokens=3,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )
    return torch.stack(output.logits)


def in_parts(model: Any, cache: Any) -> torch.Tensor:
    torch.manual_seed(0)
    parts = torch.split(IDS, [7, 5, 1, 1], dim=1)
    return torch.cat([model(ids, cache=cache, use_cache=True).logits for ids in parts], dim=1)


def check_cache(model: Any) -> None:
    before = logits_of(model)
    cache = qt.Cache(model, "f32")
    try:
        expected = in_parts(model, transformers.DynamicCache(config=model.config)), generated(model)
    except Exception as error:
        raise NoReference(f"{error!r:.200}") from None
    require_near("the model without its cache", logits_of(model), before)
    require_near("a text in parts", in_parts(model, cache), expected[0])
    require_near("generation", generated(model, cache=qt.Cache(model, "f32")), expected[1])
    held = (getattr(layer, "keys", None) for layer in cache.layers)
    if any(type(keys) is torch.Tensor and keys.numel() for keys in held):
        raise Wrong("the cache holds floats")


def check_loading(model: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        loaded = qt.from_pretrained(folder)
        require_near("the loaded model", logits_of(loaded), logits_of(model))


def check_saving(model: Any) -> None:
    check_loading(qt.quantize_(model, "q8_0", act="f32"))


def check_packing_as_it_loads(model: Any) -> None:
    recipe = qt.QuantjitConfig("q8_0", act="f32")
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        loaded = type(model).from_pretrained(folder, quantization_config=recipe)
        expected = logits_of(qt.quantize_(model, "q8_0", act="f32"))
        require_near("the loaded model", logits_of(loaded), expected)


CHECKS = {
    "quantize_": check_quantize,
    "Cache": check_cache,
    "from_pretrained, of floats": check_loading,
    "from_pretrained, of a packed model": check_saving,
    "from_pretrained, with a QuantjitConfig": check_packing_as_it_loads,
}


def outcome(check: Callable[[Any], None], model: Any) -> tuple[str, str]:
    try:
        check(copy.deepcopy(model))
    except Wrong as error:
        return "wrong", str(error)
    except NoReference as error:
        return "without a reference", str(error)
    except Exception as error:
        return "refused", f"{error!r:.200}"
    return "right", ""


@torch.no_grad()
def examine(kind: str) -> dict[str, tuple[str, str]]:
    try:
        model = tiny_model(kind)
    except Exception as error:
        return {"model": ("not built", f"{error!r:.200}")}
    outcomes = {step: outcome(check, model) for step, check in CHECKS.items()}
    # Each model has an eager attention of its own.
    if outcomes["Cache"][0] == "right" and model.config._attn_implementation != "eager":
        model.set_attn_implementation("eager")
        if (eager := outcome(check_cache, model))[0] != "right":
            outcomes["Cache"] = eager[0], f"with eager attention, {eager[1]}"
    return outcomes


def examine_apart(kind: str) -> dict[str, tuple[str, str]]:
    """In a process of its own, which cannot take much memory or time."""
    receiver, sender = Pipe(duplex=False)
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
            signal.alarm(MOST_SECONDS)
            sender.send(examine(kind))
        finally:
            os._exit(0)
    sender.close()
    try:
        outcomes: dict[str, tuple[str, str]] = receiver.recv()
    except EOFError:
        outcomes = {"model": ("wrong", "its process ended, or ran out of time")}
    os.waitpid(child, 0)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="model types; all by default")
    kinds = parser.parse_args().kinds or list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    # What this imports, the other processes inherit.
    examine("llama")
    counts: Counter[tuple[str, str]] = Counter()
    for kind in kinds:
        for step, (verdict, detail) in examine_apart(kind).items():
            counts[step, verdict] += 1
            if verdict != "right":
                print(f"{kind}: {step}: {verdict}: {detail}", flush=True)
    print(f"Of {len(kinds)} models:")
    for (step, verdict), count in sorted(counts.items()):
        print(f"  {step}: {count} {verdict}")
    return any(verdict == "wrong" for _, verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
