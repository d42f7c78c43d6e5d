"""Writes tiny models with recurrent layers and attention, in F32 with random weights."""

from pathlib import Path

import gguf
import numpy as np
from gguf_files import finish
from models import add_byte_tokens, random_matrix

WIDTH, HIDDEN, VOCABULARY = 128, 256, 259
HEAD, INNER, STATE, GROUPS, TAPS = 64, 128, 32, 2, 4
RECURRENT_HEADS = 4

Shapes = dict[str, tuple[int, ...]]
FEED: Shapes = {"ffn_up.weight": (HIDDEN, WIDTH), "ffn_down.weight": (WIDTH, HIDDEN)}
ATTENTION: Shapes = {
    "attn_q.weight": (2 * HEAD, WIDTH),
    "attn_k.weight": (HEAD, WIDTH),
    "attn_v.weight": (HEAD, WIDTH),
    "attn_output.weight": (WIDTH, 2 * HEAD),
}
CHANNELS = INNER + 2 * GROUPS * STATE
RECURRENT: Shapes = {
    "ssm_conv1d.weight": (CHANNELS, TAPS),
    "ssm_dt.bias": (RECURRENT_HEADS,),
    "ssm_out.weight": (WIDTH, INNER),
}


def delta_layers(writer: gguf.GGUFWriter) -> list[Shapes]:
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count_kv(1)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_uint32(f"{writer.arch}.full_attention_interval", 3)
    shared = FEED | {"ffn_gate.weight": (HIDDEN, WIDTH), "post_attention_norm.weight": (WIDTH,)}
    recurrent = RECURRENT | {
        "attn_qkv.weight": (CHANNELS, WIDTH),
        "attn_gate.weight": (INNER, WIDTH),
        "ssm_alpha.weight": (RECURRENT_HEADS, WIDTH),
        "ssm_beta.weight": (RECURRENT_HEADS, WIDTH),
        "ssm_a": (RECURRENT_HEADS,),
        "ssm_norm.weight": (STATE,),
    }
    attention = ATTENTION | {
        "attn_q.weight": (4 * HEAD, WIDTH),  # with its gates
        "attn_q_norm.weight": (HEAD,),
        "attn_k_norm.weight": (HEAD,),
    }
    return [shared | layer for layer in (recurrent, recurrent, attention)]


def mamba_layers(writer: gguf.GGUFWriter) -> list[Shapes]:
    writer.add_feed_forward_length([0, 0, 0, HIDDEN])
    writer.add_head_count_kv([0, 1, 0, 0])
    recurrent = RECURRENT | {
        "ssm_in.weight": (INNER + CHANNELS + RECURRENT_HEADS, WIDTH),
        "ssm_conv1d.bias": (CHANNELS,),
        "ssm_a": (RECURRENT_HEADS, 1),
        "ssm_d": (RECURRENT_HEADS, 1),
        "ssm_norm.weight": (GROUPS, INNER // GROUPS),
    }
    return [recurrent, ATTENTION, recurrent, FEED]


LAYERS = {"qwen35": delta_layers, "nemotron_h": mamba_layers}


def write_hybrid(path: Path, architecture: str) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    layers = LAYERS[architecture](writer)
    writer.add_context_length(4096)
    writer.add_embedding_length(WIDTH)
    writer.add_block_count(len(layers))
    writer.add_head_count(2)
    writer.add_key_length(HEAD)
    writer.add_value_length(HEAD)
    writer.add_rope_dimension_count(HEAD)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_layer_norm_eps(1e-5)
    writer.add_ssm_conv_kernel(TAPS)
    writer.add_ssm_inner_size(INNER)
    writer.add_ssm_state_size(STATE)
    writer.add_ssm_time_step_rank(RECURRENT_HEADS)
    writer.add_ssm_group_count(GROUPS)
    add_byte_tokens(writer)

    shapes: Shapes = {"output_norm.weight": (WIDTH,)}
    shapes["token_embd.weight"] = shapes["output.weight"] = (VOCABULARY, WIDTH)
    for index, layer in enumerate(layers):
        own = layer | {"attn_norm.weight": (WIDTH,)}
        shapes |= {f"blk.{index}.{name}": shape for name, shape in own.items()}
    rng = np.random.default_rng(4)
    for name, shape in shapes.items():
        values = random_matrix(rng, shape)
        if name.endswith("ssm_a"):  # slow decays, so that a wrong state shows for long
            values = -rng.uniform(0.02, 0.2, shape).astype(np.float32)
        writer.add_tensor(name, values + np.float32("norm" in name))
    finish(writer)
