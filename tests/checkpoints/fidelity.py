"""Checks quantjit.torch on a pretrained model: its greedy tokens in each scheme, against those of
the weights that the scheme's library decodes, and its perplexity with each format of cache."""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import quantjit.torch
import torch
from libraries import SCHEMES
from models import write_checkpoint
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPTS = (
    "The lighthouse keeper opened the door and",
    "def fibonacci(n):",
    "To bake bread, you need",
)
TOKENS = 32
CONTEXT = 2048


def agrees(name: str, packed: Any, reference: Any, tokenizer: Any) -> bool:
    equal = 0
    for prompt in PROMPTS:
        options = {
            "max_new_tokens": TOKENS,
            "min_new_tokens": TOKENS,
            "do_sample": False,
            "eos_token_id": None,
        }
        ours, theirs = (
            model.generate(**tokenizer(prompt, return_tensors="pt"), **options)
            for model in (packed, reference)
        )
        equal += int((ours == theirs)[0, -TOKENS:].cumprod(0).sum())
    print(f"{name}: {equal} of {TOKENS * len(PROMPTS)} tokens agree", flush=True)
    return equal == TOKENS * len(PROMPTS)


@torch.no_grad()
def report_caches(model: Any, ids: torch.Tensor, formats: list[str]) -> None:
    for name in formats:
        losses = []
        for window in torch.split(ids, CONTEXT, dim=1)[:2]:
            cache = quantjit.torch.Cache(model, name, act="f32")
            losses.append(model(window, labels=window, cache=cache).loss)
        perplexity = torch.stack(losses).mean().exp()
        print(
            f"{name}: {cache.nbytes / CONTEXT:.0f} bytes a token, perplexity {perplexity:.2f}",
            flush=True,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a float model's folder or name")
    parser.add_argument(
        "--schemes",
        nargs="*",
        default=["gptq-4-act-order", "awq", "nf4-nested", "mlx-4", "w4a16", "fp8"],
    )
    parser.add_argument("--gguf", type=Path, help="the same model in GGUF")
    parser.add_argument("--text", type=Path, help="for the caches; over 4,096 tokens")
    parser.add_argument("--caches", nargs="+", default=["f32", "f16", "q8_0", "q4_0", "turbo3"])
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    source, reference = (
        AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32) for _ in range(2)
    )
    verdicts = []
    for name in options.schemes:
        with tempfile.TemporaryDirectory() as folder:
            reference.load_state_dict(
                write_checkpoint(source, SCHEMES[name], Path(folder)), strict=False
            )
            verdicts.append(
                agrees(
                    name, quantjit.torch.from_pretrained(folder, act="f32"), reference, tokenizer
                )
            )
    if options.gguf:
        reference = AutoModelForCausalLM.from_pretrained(
            options.gguf.parent, gguf_file=options.gguf.name, dtype=torch.float32
        )
        verdicts.append(
            agrees(
                "GGUF",
                quantjit.torch.from_pretrained(options.gguf, act="f32"),
                reference,
                tokenizer,
            )
        )
    if options.text:
        report_caches(
            source,
            tokenizer(options.text.read_text(), return_tensors="pt").input_ids,
            options.caches,
        )
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
