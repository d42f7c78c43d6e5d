import copy

import pytest
import quantjit.torch as qt
import torch
import transformers

SMALL = {"hidden_size": 256, "intermediate_size": 320, "num_hidden_layers": 2, "vocab_size": 203}
SMALL |= {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "initializer_range": 0.08,
}
SMALL |= {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}
CONFIGS = {
    "llama": SMALL,
    "qwen2": SMALL | {"tie_word_embeddings": True},
    "qwen3": SMALL | {"head_dim": 128},
    "qwen3_moe": SMALL
    | {
        "num_experts": 5,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "norm_topk_prob": True,
    },
    "mixtral": SMALL | {"num_local_experts": 3},
    "gemma": SMALL,
    "gemma2": SMALL | {"query_pre_attn_scalar": 64, "sliding_window": 5},
    "gemma3_text": SMALL
    | {"query_pre_attn_scalar": 64, "sliding_window": 5, "num_hidden_layers": 6},
    "starcoder2": SMALL,
    "glm4_moe": SMALL | {"n_routed_experts": 8, "moe_intermediate_size": 32},
    "gpt_oss": SMALL | {"num_local_experts": 4, "intermediate_size": 32, "sliding_window": 5},
    "moshi": SMALL | {"ffn_dim": 128, "sliding_window": 4},
    "gpt2": {
        "n_embd": 256,
        "n_layer": 2,
        "n_head": 4,
        "vocab_size": 203,
        "bos_token_id": 1,
        "eos_token_id": None,
    },
}
IDS = torch.randint(1, 203, (2, 11), generator=torch.Generator().manual_seed(1))


@pytest.fixture
def make_model():
    def make_model(kind="llama", **changes):
        torch.manual_seed(2)
        config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(CONFIGS[kind] | changes))
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter.data += 0.1 * torch.randn_like(parameter)
        return model.eval()

    return make_model


@pytest.fixture
def whisper():
    """With inputs."""
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
    sizes = {f"{half}_{name}": sizes[name] for half in ("encoder", "decoder") for name in sizes}
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "decoder_start_token_id"), 1)
    tokens |= {"eos_token_id": 2, "vocab_size": 203, "begin_suppress_tokens": None}
    config = transformers.WhisperConfig(
        d_model=64, num_mel_bins=8, max_source_positions=16, init_std=0.2, **sizes, **tokens
    )
    torch.manual_seed(2)
    inputs = {"input_features": torch.randn(2, 8, 32), "decoder_input_ids": IDS}
    return transformers.WhisperForConditionalGeneration(config).eval(), inputs


def loaded(*arguments, **options):
    return qt.from_pretrained(*arguments, act="f32", attn_implementation="eager", **options)


def is_packed(layer):
    return isinstance(layer.weight, qt.PackedTensor)


@torch.no_grad()
def logits(model):
    return model(IDS).logits.float()


def distance(first, second):
    return float((first - second).norm() / second.norm())
