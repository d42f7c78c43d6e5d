"""Download GPT-2 into a folder, ready for llama.cpp's convert_hf_to_gguf.py."""

import argparse
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

MODEL = "openai-community/gpt2"
WEIGHTS = "model.safetensors"
FILES = ("config.json", "merges.txt", "tokenizer.json", "vocab.json", WEIGHTS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    for name in FILES:
        hf_hub_download(MODEL, name, local_dir=folder)

    # The converter of llama.cpp 8646 fails on the stored causal masks
    # ("Can not map tensor 'h.0.attn.bias'"). They are constants, not weights.
    tensors = load_file(folder / WEIGHTS)
    weights = {k: v for k, v in tensors.items() if not k.endswith(".attn.bias")}
    partial = folder / "weights.part"
    save_file(weights, partial, metadata={"format": "pt"})
    partial.replace(folder / WEIGHTS)


if __name__ == "__main__":
    main()
