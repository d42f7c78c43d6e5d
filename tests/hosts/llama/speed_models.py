"""Writes models with random blocks in the shapes of real ones, which are good only for timing."""

from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
from gguf_files import finish
from models import Architecture, random_matrix

# Of the larger two, two layers with a like share of the vocabulary.
SHAPES = {
    "llama-3.2-1b": Architecture(
        width=2048, hidden=8192, layers=16, heads=32, key_heads=8, vocabulary=128256, tied=True
    ),
    "llama-3.2-3b": Architecture(
        width=3072, hidden=8192, heads=24, key_heads=8, vocabulary=9216, tied=True
    ),
    "qwen3-30b-a3b": Architecture(
        width=2048,
        hidden=768,
        heads=32,
        key_heads=4,
        head_width=128,
        vocabulary=6400,
        experts=128,
        chosen=8,
    ),
}
RECIPES = ("Q4_K_M", "Q8_0", "F16")
# Halves of a block that centre its weights on zero, at about a real model's size.
SCALES = {"Q4_K": {0: 1e-4, 1: 7.5e-4}, "Q6_K": {-1: 1.5e-5}, "Q8_0": {0: 2.5e-4}}


def type_of(name: str, recipe: str, tied: bool) -> str:
    if recipe != "Q4_K_M":
        return recipe
    if name == ("token_embd.weight" if tied else "output.weight"):
        return "Q6_K"
    # Two matrices are finer in half of the layers.
    is_finer = ("attn_v" in name or "ffn_down" in name) and int(name.split(".")[1]) % 2 == 0
    return "Q6_K" if is_finer else "Q4_K"


def write_model(path: Path, shape_name: str, recipe: str = "Q4_K_M", times: int = 1) -> None:
    """With so many `times` its layers and vocabulary."""
    base = SHAPES[shape_name]
    architecture = replace(base, layers=times * base.layers, vocabulary=times * base.vocabulary)
    writer = architecture.writer(path)
    writer.add_tokenizer_model("none")
    rng = np.random.default_rng(1)
    for name, shape in architecture.shapes().items():
        kind = gguf.GGMLQuantizationType[type_of(name, recipe, architecture.tied)]
        if len(shape) == 1:
            writer.add_tensor(name, np.ones(shape, np.float32))
        elif "gate_inp" in name:
            writer.add_tensor(name, random_matrix(rng, shape))
        elif kind.name == "F16":
            writer.add_tensor(name, random_matrix(rng, shape).astype(np.float16))
        else:
            weights, size = gguf.GGML_QUANT_SIZES[kind]
            blocks = rng.integers(0, 256, (*shape[:-1], shape[-1] // weights, size), np.uint8)
            for half, scale in SCALES[kind.name].items():
                blocks.view(np.float16)[..., half] = scale
            writer.add_tensor(name, blocks.reshape(*shape[:-1], -1), raw_dtype=kind)
    finish(writer)
