"""Times quantjit.torch against torch's packed kernel and transformers, in interleaved rounds."""

import argparse
import functools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import quantjit.torch
import torch
from libraries import SCHEMES, Layer, compressed_tensors
from models import write_checkpoint
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, LlamaConfig

# Llama 3.2 1B.
SHAPES = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "vocab_size": 128256,
}
SHAPES |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
PROMPT = torch.arange(1000, 1032)[None]
SIDE = 4096
GROUP = 128
COPIES = 24  # so that one row of x finds its weights in no cache


def race(contenders: dict[str, Callable[[], object]], rounds: int) -> str:
    """The first contender's speed over that of the best other one."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, run in contenders.items():
            start = time.perf_counter()
            run()
            times[name].append(time.perf_counter() - start)
    ours, *others = (seconds[1:] for seconds in times.values())
    ratio = min(
        statistics.median(b / a for a, b in zip(ours, other, strict=True)) for other in others
    )
    return f"{ratio:.2f}x; " + ", ".join(
        f"{name} {statistics.median(t[1:]):.3f} s" for name, t in times.items()
    )


def race_layers(folder: Path) -> None:
    layer = compressed_tensors(torch.randn(SIDE, SIDE), "W4A16_ASYM", group_size=GROUP)
    save_file(
        {f"layer{end}": array for end, array in layer.arrays.items()}, folder / "layer.safetensors"
    )
    (folder / "config.json").write_text(json.dumps(layer.config))
    stored = quantjit.load(folder / "layer.safetensors")
    ours = [quantjit.torch.Linear(stored.read("layer.weight", "panel")) for _ in range(COPIES)]
    aten = torch.ops.aten
    codes = aten._convert_weight_to_int4pack_for_cpu(
        torch.randint(16, (SIDE, SIDE), dtype=torch.int32), 1
    )
    theirs = [codes.clone() for _ in range(COPIES)]

    def run_ours(x: torch.Tensor, count: int) -> object:
        return [linear(x) for linear in ours[:count]]

    def run_theirs(x: torch.Tensor, scales: torch.Tensor, count: int) -> object:
        return [
            aten._weight_int4pack_mm_for_cpu(x, packed, GROUP, scales) for packed in theirs[:count]
        ]

    for rows, count in ((1, COPIES), (512, 1)):
        x, scales = torch.randn(rows, SIDE), torch.rand(SIDE // GROUP, SIDE, 2)
        contenders: dict[str, Callable[[], object]] = {
            "quantjit": functools.partial(run_ours, x.bfloat16(), count)
        }
        for kind in (torch.bfloat16, torch.float32):
            contenders[str(kind)] = functools.partial(
                run_theirs, x.to(kind), scales.to(kind), count
            )
        print(f"one layer, M = {rows}: {race(contenders, 7)}", flush=True)


def write_random_model(scheme: str, folder: Path) -> None:
    """Layers of one shape are alike, which spares most of the packing."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**SHAPES), dtype=torch.bfloat16)
    model.to_empty(device="cpu").tie_weights()
    for name, values in model.named_parameters():
        if "_proj" not in name:
            values.data.normal_(values.ndim == 1, 0.02)
    by_shape = functools.cache(lambda shape: SCHEMES[scheme](0.02 * torch.randn(shape).bfloat16()))

    def write(weight: torch.Tensor) -> Layer:
        layer = by_shape(weight.shape)
        return Layer(
            layer.config, {end: array.clone() for end, array in layer.arrays.items()}, layer.decoded
        )

    write_checkpoint(model, write, folder)


def generate(model: Any, tokens: int) -> object:
    return model.generate(PROMPT, max_new_tokens=tokens, min_new_tokens=tokens, do_sample=False)


def peak_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def report_memory(path: Path) -> None:
    # Making any such model imports more modules, which are the interpreter's own.
    generate(
        AutoModelForCausalLM.from_config(
            LlamaConfig(hidden_size=64, intermediate_size=64, num_hidden_layers=1, vocab_size=2000)
        ),
        1,
    )
    before, start = peak_bytes(), time.perf_counter()
    model = quantjit.torch.from_pretrained(path)
    seconds = time.perf_counter() - start
    generate(model, 4)
    size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
    share = (peak_bytes() - before) / size
    print(f"{path.name}: loaded in {seconds:.1f} s; peak {share:.2f} of its {size / 1e6:.0f} MB")


def race_model(path: Path, tokens: int) -> None:
    subprocess.run([sys.executable, __file__, str(path), "--memory"], check=True)
    place = (
        {"pretrained_model_name_or_path": path}
        if path.is_dir()
        else {"pretrained_model_name_or_path": path.parent, "gguf_file": path.name}
    )
    models = {"quantjit": quantjit.torch.from_pretrained(path)}
    models |= {
        str(kind): AutoModelForCausalLM.from_pretrained(**place, dtype=kind)
        for kind in (torch.bfloat16, torch.float32)
    }
    runs: dict[str, Callable[[], object]] = {
        name: functools.partial(generate, model, tokens) for name, model in models.items()
    }
    print(f"{path.name}: {race(runs, 3)}", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="keeps the random models, 1 to 2 GB each")
    parser.add_argument("--schemes", nargs="*", default=["w4a16", "nf4-nested", "fp8"])
    parser.add_argument("--gguf", type=Path)
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--models-only", action="store_true")
    parser.add_argument(
        "--memory", action="store_true", help="measure only the memory of the model in `folder`"
    )
    options = parser.parse_args()
    torch.set_num_threads(2)
    if options.memory:
        return report_memory(options.folder)
    options.folder.mkdir(parents=True, exist_ok=True)
    if not options.models_only:
        race_layers(options.folder)
    for scheme in options.schemes:
        if not (options.folder / scheme / "config.json").exists():
            write_random_model(scheme, options.folder / scheme)
        race_model(options.folder / scheme, options.tokens)
    if options.gguf:
        race_model(options.gguf, options.tokens)
    return None


if __name__ == "__main__":
    main()
