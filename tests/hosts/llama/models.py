"""Writes small llama models with random weights, and a LoRA for them."""

from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np
from gguf_files import finish
from numpy.typing import NDArray

# SentencePiece with single bytes only. The count is no multiple of a panel's 16 rows.
SPECIAL_TOKENS = ("<unk>", "<s>", "</s>")
BYTE_TOKENS = tuple(f"<0x{byte:02X}>" for byte in range(256))


@dataclass(frozen=True)
class Architecture:
    width: int = 256
    hidden: int = 512
    layers: int = 2
    heads: int = 4
    key_heads: int = 2
    vocabulary: int = len(SPECIAL_TOKENS + BYTE_TOKENS)
    experts: int = 0
    chosen: int = 2
    head_width: int = 0  # 0 means an equal part of the width
    tied: bool = False

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each tensor, as [out, in]."""
        width, hidden = self.width, self.hidden
        head = self.head_width or width // self.heads
        queries, keys = head * self.heads, head * self.key_heads
        layer: dict[str, tuple[int, ...]] = {
            "attn_norm": (width,),
            "attn_q": (queries, width),
            "attn_k": (keys, width),
            "attn_v": (keys, width),
            "attn_output": (width, queries),
            "ffn_norm": (width,),
        }
        feed = {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
        if self.experts:
            layer["ffn_gate_inp"] = (self.experts, width)
            layer |= {f"{name}_exps": (self.experts, *shape) for name, shape in feed.items()}
        else:
            layer |= feed
        shapes = {"token_embd": (self.vocabulary, width), "output_norm": (width,)}
        if not self.tied:
            shapes["output"] = shapes["token_embd"]
        for index in range(self.layers):
            shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    def writer(self, path: Path) -> gguf.GGUFWriter:
        """A writer that holds the hyperparameters."""
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_context_length(32768)
        writer.add_embedding_length(self.width)
        writer.add_feed_forward_length(self.hidden)
        writer.add_block_count(self.layers)
        writer.add_head_count(self.heads)
        writer.add_head_count_kv(self.key_heads)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_vocab_size(self.vocabulary)
        if self.head_width:
            writer.add_key_length(self.head_width)
            writer.add_value_length(self.head_width)
            writer.add_rope_dimension_count(self.head_width)
        if self.experts:
            writer.add_expert_count(self.experts)
            writer.add_expert_used_count(self.chosen)
        return writer


def random_matrix(rng: np.random.Generator, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Its products keep the size of their inputs, so that every layer shows in the logits."""
    return rng.standard_normal(shape, dtype=np.float32) / np.float32(shape[-1] ** 0.5)


def add_byte_tokens(writer: gguf.GGUFWriter) -> None:
    kinds = [gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL, gguf.TokenType.CONTROL]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(SPECIAL_TOKENS + BYTE_TOKENS)
    writer.add_token_scores([0.0] * len(SPECIAL_TOKENS + BYTE_TOKENS))
    writer.add_token_types(kinds + [gguf.TokenType.BYTE] * len(BYTE_TOKENS))


def write_model(path: Path, architecture: Architecture) -> None:
    writer = architecture.writer(path)
    add_byte_tokens(writer)
    rng = np.random.default_rng(1)
    for name, shape in architecture.shapes().items():
        is_norm = len(shape) == 1
        writer.add_tensor(
            name, np.ones(shape, np.float32) if is_norm else random_matrix(rng, shape)
        )
    finish(writer)


def write_lora(path: Path, architecture: Architecture, rank: int = 8) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, rank)
    rng = np.random.default_rng(2)
    for name, shape in architecture.shapes().items():
        if name.endswith(("attn_v.weight", "ffn_down.weight")):
            writer.add_tensor(f"{name}.lora_a", random_matrix(rng, (rank, shape[1])))
            writer.add_tensor(f"{name}.lora_b", random_matrix(rng, (shape[0], rank)))
    finish(writer)
