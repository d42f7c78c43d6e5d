"""Compares stock llama.cpp, and each activation mode, with a quantized model's dequantized copy."""

import argparse
import tempfile
from pathlib import Path

from fidelity import LAUNCHER, last_row, require_service, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("model", type=Path, help="a quantized GGUF file")
    parser.add_argument("text", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy, logits = Path(folder) / "copy.gguf", Path(folder) / "logits"
        run(options.programs / "llama-quantize", "--allow-requantize", options.model, copy, "F32")
        # An exact cache leaves the products as the only cause.
        fixed = ["-c", "512", "--chunks", "8", "-fa", "off", "-ctk", "f32", "-ctv", "f32"]
        program = options.programs / "llama-perplexity"
        command = (program, *fixed, "-f", options.text, "--kl-divergence-base", logits)
        run(*command, "-m", copy)
        trial = (*command, "-m", options.model, "--kl-divergence")
        outputs = {"stock": run(*trial)}
        for mode in ("i8", "i16", "f32"):
            outputs[mode] = run(LAUNCHER, *trial, QUANTJIT_ACT=mode, QUANTJIT_VERBOSE="1")
            require_service(outputs[mode])
    for name, said in outputs.items():
        divergence, same = last_row(said)
        print(f"{name}: mean divergence {divergence:.5f}, {same}% of the best tokens agree")


if __name__ == "__main__":
    main()
