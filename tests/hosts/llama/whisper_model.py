"""Writes a small whisper.cpp model with random weights, and a sound for it."""

import struct
import wave
from pathlib import Path

import numpy as np
from models import random_matrix
from numpy.typing import NDArray

VOCABULARY, AUDIO_POSITIONS, TEXT_POSITIONS, MELS, FREQUENCIES = 51865, 1500, 448, 80, 201
# whisper.cpp tells a model's size by its layers.
WIDTH, HEADS, LAYERS = 128, 2, 4


def shapes() -> dict[str, tuple[int, ...]]:
    def linear(name: str, outputs: int = WIDTH, inputs: int = WIDTH) -> dict[str, tuple[int, ...]]:
        bias = {} if name.endswith("key") else {f"{name}.bias": (outputs,)}
        return {f"{name}.weight": (outputs, inputs), **bias}

    def norm(name: str) -> dict[str, tuple[int, ...]]:
        return {f"{name}.weight": (WIDTH,), f"{name}.bias": (WIDTH,)}

    found = norm("encoder.ln_post") | norm("decoder.ln")
    found["encoder.positional_embedding"] = (AUDIO_POSITIONS, WIDTH)
    found["decoder.positional_embedding"] = (TEXT_POSITIONS, WIDTH)
    found["decoder.token_embedding.weight"] = (VOCABULARY, WIDTH)
    for name, inputs in (("encoder.conv1", MELS), ("encoder.conv2", WIDTH)):
        found |= {f"{name}.weight": (WIDTH, inputs, 3), f"{name}.bias": (WIDTH, 1)}
    for half, attentions in (("encoder", ["attn"]), ("decoder", ["attn", "cross_attn"])):
        for block in (f"{half}.blocks.{layer}" for layer in range(LAYERS)):
            found |= norm(f"{block}.mlp_ln") | linear(f"{block}.mlp.0", outputs=4 * WIDTH)
            found |= linear(f"{block}.mlp.2", inputs=4 * WIDTH)
            for attention in attentions:
                found |= norm(f"{block}.{attention}_ln")
                for part in ("query", "key", "value", "out"):
                    found |= linear(f"{block}.{attention}.{part}")
    return found


def random_tensor(
    rng: np.random.Generator, name: str, shape: tuple[int, ...]
) -> NDArray[np.floating]:
    if not name.endswith("weight"):
        return random_matrix(rng, shape)
    if len(shape) == 1:
        return np.ones(shape, np.float32)
    return random_matrix(rng, shape).astype(np.float16)


def write_model(path: Path) -> None:
    rng = np.random.default_rng(1)
    sizes = (
        VOCABULARY,
        AUDIO_POSITIONS,
        WIDTH,
        HEADS,
        LAYERS,
        TEXT_POSITIONS,
        WIDTH,
        HEADS,
        LAYERS,
    )
    with path.open("wb") as file:
        file.write(b"lmgg" + struct.pack("<13i", *sizes, MELS, 1, MELS, FREQUENCIES))
        file.write(rng.random((MELS, FREQUENCIES), np.float32).tobytes())
        # It names the tokens that the file does not.
        file.write(struct.pack("<ii", 1, 1) + b" ")
        for name, shape in shapes().items():
            tensor = random_tensor(rng, name, shape)
            head = (len(shape), len(name), tensor.dtype == np.float16, *reversed(shape))
            file.write(struct.pack(f"<{len(head)}i", *head) + name.encode() + tensor.tobytes())


def write_sound(path: Path) -> None:
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes((8000 * np.sin(np.arange(32000) ** 1.2)).astype(np.int16).tobytes())
