"""Times a cut-down model of random 4-bit weights against transformers' floats and torchao, and
gives its peak memory. Given a GGUF file, it prints only quantjit.torch's rates, for comparison
with `quantjit-run llama-bench -t 2 -p 128 -n 16`."""

import argparse
import copy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import quantjit.torch
import torch
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.initialization import no_init_weights

# Few layers, and a vocabulary that is cut down about as much.
SHAPES: dict[str, dict[str, Any]] = {
    "llama-3.2-1b": {
        **{"model_type": "llama", "num_hidden_layers": 4, "vocab_size": 32000},
        **{"hidden_size": 2048, "intermediate_size": 8192, "tie_word_embeddings": True},
        **{"num_attention_heads": 32, "num_key_value_heads": 8},
    },
    "qwen3-30b-a3b": {
        **{"model_type": "qwen3_moe", "num_hidden_layers": 1, "vocab_size": 4096},
        **{"hidden_size": 2048, "moe_intermediate_size": 768},
        **{"num_experts": 128, "num_experts_per_tok": 8},
        **{"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128},
    },
    "qwen3.5-4b": {
        **{"model_type": "qwen3_5_text", "num_hidden_layers": 4, "vocab_size": 32000},
        **{"hidden_size": 2560, "intermediate_size": 9216, "tie_word_embeddings": True},
        **{"num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256},
    },
}
PROMPT = torch.arange(1000, 1128)[None]
TOKENS, ROUNDS, THREADS = 16, 3, 2


def random_model(settings: dict[str, Any]) -> Any:
    """Its matrices repeat a few numbers, which is faster than drawing all."""
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings))
    model.tie_weights()
    pool = 0.02 * torch.randn(1_000_003)
    for values in model.parameters():
        for run in values.view(-1).split(len(pool)):
            run.copy_(pool[: len(run)] + (values.ndim == 1))
    return model.eval()


def with_torchao(model: Any) -> Any:
    """It leaves experts in floats."""
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig
    from torchao.quantization import quantize_

    packed = copy.deepcopy(model)
    quantize_(packed, PrototypeInt4WeightOnlyConfig(group_size=128))
    return packed


def rates(model: Any) -> tuple[float, float]:
    """Tokens a second, of the prompt and of generation."""
    start = time.perf_counter()
    output = model(PROMPT, logits_to_keep=1)
    middle = time.perf_counter()
    for token in torch.split(PROMPT[:, :TOKENS], 1, dim=1):
        output = model(token, cache=output.cache)
    return PROMPT.numel() / (middle - start), TOKENS / (time.perf_counter() - middle)


def race(models: dict[str, Any]) -> None:
    """In interleaved rounds, after one that warms up."""
    rounds = [{name: rates(model) for name, model in models.items()} for _ in range(1 + ROUNDS)]
    for part, title in enumerate(("Prompt", "Generation")):
        medians = {
            name: statistics.median(own[name][part] for own in rounds[1:]) for name in models
        }
        ours, *others = medians.values()
        lead = f", {ours / max(others):.2f} times the fastest other" if others else ""
        print(f"{title}{lead}:", "; ".join(f"{name} {rate:.1f}" for name, rate in medians.items()))


def status_bytes(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0])


def report_memory(folder: Path) -> None:
    # Running any such model imports more modules, which are the interpreter's own.
    config = AutoConfig.from_pretrained(folder)
    small = {"hidden_size": 64, "intermediate_size": 64, "moe_intermediate_size": 8}
    small |= {"model_type": config.model_type, "num_hidden_layers": 4, "vocab_size": 2000}
    random_model(small)(PROMPT[:, :4])
    before = status_bytes("VmRSS")
    quantjit.torch.from_pretrained(folder).generate(PROMPT[:, :32], max_new_tokens=4)
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(f"Peak memory: {(status_bytes('VmHWM') - before) / size:.2f} of {size / 1e6:.0f} MB")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help=f"{', '.join(SHAPES)}, or a GGUF file")
    parser.add_argument("--memory", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    torch.set_num_threads(THREADS)
    if options.memory:
        return report_memory(Path(options.model))
    if options.model not in SHAPES:
        return race({"quantjit": quantjit.torch.from_pretrained(options.model)})
    floats = random_model(SHAPES[options.model])
    with tempfile.TemporaryDirectory() as folder:
        quantjit.torch.quantize_(copy.deepcopy(floats), "q4_0", pure=True).save_pretrained(folder)
        subprocess.run([sys.executable, __file__, folder, "--memory"], check=True)
        models = {"quantjit": quantjit.torch.from_pretrained(folder), "float32": floats}
    models["bfloat16"] = copy.deepcopy(floats).bfloat16()
    return race(models | {"torchao": with_torchao(models["bfloat16"])})


if __name__ == "__main__":
    main()
