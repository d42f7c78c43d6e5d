"""Writes tests/data/golden/models again: tiny models as llama.cpp's converter and mlx-lm store
them, each with the logits that it must give. Its argument is the folder of llama.cpp's source."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

GOLDEN = Path(__file__).resolve().parents[1] / "data" / "golden" / "models"
IDS = torch.arange(3, 13)[None]
SMALL: dict[str, Any] = {
    **{"hidden_size": 32, "intermediate_size": 32, "vocab_size": 32, "num_hidden_layers": 1},
    **{"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16},
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 32}
DELTA = {
    **{"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]},
    **{"linear_num_key_heads": 2, "linear_key_head_dim": 32},
    **{"linear_num_value_heads": 6, "linear_value_head_dim": 32, "full_attention_interval": 2},
}
WINDOWS = {"num_hidden_layers": 2, "sliding_window": 4}
GEMMA4 = WINDOWS | {"layer_types": ["sliding_attention", "full_attention"], "global_head_dim": 32}
GEMMA4 |= {"final_logit_softcapping": 3.0, "vocab_size_per_layer_input": 32}
LONG = {"rope_type": "longrope", "rope_theta": 100.0, "partial_rotary_factor": 0.5}
LONG |= {"short_factor": [1.0, 2.0, 3.0, 4.0], "long_factor": [2.0, 5.0, 7.0, 9.0]}
PHI3 = {"rope_parameters": LONG, "original_max_position_embeddings": 8}
# By the name of a file: a model's type, and its settings.
GGUF: dict[str, Any] = {
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "mixtral": ("mixtral", {"num_local_experts": 3}),
    "phi3": ("phi3", PHI3 | {"max_position_embeddings": 64, "sliding_window": 6}),
    "gpt-oss": ("gpt_oss", WINDOWS | {"num_local_experts": 3, "num_experts_per_tok": 2}),
    "qwen2moe": ("qwen2_moe", SHARED),
    "qwen3next": ("qwen3_next", DELTA | SHARED),
    "qwen35": ("qwen3_5_text", DELTA),
    "qwen35moe": ("qwen3_5_moe_text", DELTA | SHARED),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {"num_hidden_layers": 4, "layer_types": ["sliding_attention", "full_attention"] * 2}
        | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
        | {"hidden_size_per_layer_input": 32},
    ),
    "gemma4-moe": (
        "gemma4_text",
        GEMMA4
        | {"enable_moe_block": True, "num_experts": 3, "top_k_experts": 2}
        | {"moe_intermediate_size": 32, "hidden_size_per_layer_input": 0}
        | {"attention_k_eq_v": True, "num_key_value_heads": 2, "num_global_key_value_heads": 1},
    ),
}
# Likewise, and how to quantize it.
MLX: dict[str, Any] = {
    "mlx-mixed": ("llama", {"num_hidden_layers": 2, "tie_word_embeddings": True}, "mixed_3_6"),
    "mlx-mixtral": ("mixtral", {"num_local_experts": 3}, "mxfp4"),
    "mlx-qwen3-moe": ("qwen3_moe", EXPERTS, "affine"),
    "mlx-qwen3-next": ("qwen3_next", DELTA | SHARED, "affine"),
    "mlx-qwen3.5-moe": ("qwen3_5_moe_text", DELTA | SHARED, "affine"),
}


def source_model(kind: str, settings: dict[str, Any]) -> Any:
    """Q8_0 holds its matrices exactly."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for name, values in model.state_dict().items():
        if values.ndim > 1 and not name.endswith(("conv1d.weight", "_bias")):
            values.copy_(torch.randint(-1, 2, values.shape) * 127 / 512)
        else:
            values += 0.2 * torch.randn_like(values)
    return model.eval()


def write_gguf(model: Any, folder: Path, target: Path) -> Any:
    import conversion
    import gguf

    tokens = {str(number): number for number in range(SMALL["vocab_size"])}
    tokenizer = {"model": {"vocab": tokens}, "added_tokens": []}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    kind = conversion.get_model_class(type(model).__name__)
    kind.set_vocab = lambda _: None
    options = {"no_mtp": True} if hasattr(kind, "no_mtp") else {}
    kind = type(kind.__name__, (kind,), options | {"model_arch": kind.model_arch})
    kind(folder, gguf.LlamaFileType.MOSTLY_Q8_0, target, model_name="tiny").write()
    return model(IDS).logits.numpy()


def write_mlx(folder: Path, target: Path, mode: str) -> Any:
    import mlx.core as mx
    from mlx_lm import utils
    from mlx_lm.convert import mixed_quant_predicate_builder

    stored = json.loads((folder / "config.json").read_text())
    if (
        kind := stored["model_type"]
    ) == "qwen3_5_moe_text":  # It knows only the model that also sees.
        stored = {"model_type": "qwen3_5_moe", "text_config": stored}
        (folder / "config.json").write_text(json.dumps(stored))
    else:
        # These have other names in the configs of published models.
        older = stored["rope_parameters"] | ({"num_experts": 3} if "qwen" in kind else {})
        (folder / "config.json").write_text(json.dumps(stored | older))
    model, config = utils.load_model(folder)
    is_mixed = mode.startswith("mixed")
    choose = mixed_quant_predicate_builder(mode, model, 32) if is_mixed else lambda *_: True
    mode = "affine" if is_mixed else mode
    model, config = utils.quantize_model(model, config, 32, 4, mode, quant_predicate=choose)
    utils.save_model(target, model)
    utils.save_config(config, target / "config.json")
    (target / "model.safetensors.index.json").unlink()
    return np.array(model(mx.array(IDS.numpy())).astype(mx.float32))


@torch.no_grad()
def main() -> None:
    sys.path[:0] = [sys.argv[1], f"{sys.argv[1]}/gguf-py"]
    GOLDEN.mkdir(exist_ok=True)
    for name in sys.argv[2:] or [*GGUF, *MLX]:
        kind, settings, *mode = GGUF.get(name) or MLX[name]
        model = source_model(kind, settings)
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder, save_original_format=name != "mlx-qwen3.5-moe")
            if mode:
                logits = write_mlx(Path(folder), GOLDEN / name, *mode)
            else:
                logits = write_gguf(model, Path(folder), GOLDEN / f"{name}.gguf")
        np.save(GOLDEN / f"{name}.npy", logits)


if __name__ == "__main__":
    main()
