"""Has ik_llama.cpp quantize a pretrained model to each of its types, and compares the logits under
the plug-in, in f32 mode, with those of the dequantized copy in stock llama.cpp."""

import argparse
import sys
import tempfile
from pathlib import Path

from fidelity import LAUNCHER, last_row, require_service, run

JITBENCH = LAUNCHER.with_name("jitbench")
PLAIN = """Q6_0 IQ2_K IQ3_K IQ4_K IQ5_K IQ6_K IQ2_KS IQ3_KS IQ4_KS IQ5_KS IQ4_KSS IQ2_KL
IQ1_BN IQ2_BN IQ1_KT IQ2_KT IQ3_KT IQ4_KT"""
INTERLEAVED = """Q4_0_R8 Q5_0_R4 Q6_0_R4 Q8_0_R8 Q2_K_R4 Q3_K_R4 Q4_K_R4 Q5_K_R4 Q6_K_R4 IQ4_NL_R4
IQ4_XS_R8 IQ2_K_R4 IQ3_K_R4 IQ4_K_R4 IQ5_K_R4 IQ4_KS_R4 IQ5_KS_R4 IQ2_BN_R4 IQ1_S_R4 IQ1_M_R4
IQ2_XXS_R4 IQ2_XS_R4 IQ2_M_R4 IQ3_XXS_R4 IQ3_S_R4 MXFP4_R8 Q8_K_R8"""
# Its decoders of these ignore the scale of a row, or overrun their result.
MISREAD_BY_IK = ("IQ1_BN", "IQ2_BN", "MXFP4_R8")
MOST_DIVERGENCE = 1e-5


def check(options: argparse.Namespace, name: str, folder: Path) -> bool:
    model, copy, logits = folder / "model.gguf", folder / "copy.gguf", folder / "logits"
    # Embeddings have no importance, which the smallest types insist on.
    choices = ("--pure", "--token-embedding-type", "q6_0", "--imatrix", options.imatrix)
    run(options.ik / "llama-quantize", *choices, options.model, model, name)
    if name in MISREAD_BY_IK:
        run(JITBENCH, "quantize", model, "--format", "f32", "--out", copy)
    else:
        run(options.ik / "llama-quantize", "--allow-requantize", model, copy, "F32")

    window = ("-c", "64", "--chunks", "2", "-f", options.text)
    fixed = (*window, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--kl-divergence-base", logits)
    program = options.programs / "llama-perplexity"
    run(program, "-m", copy, *fixed)
    command = (LAUNCHER, program, "-m", model, *fixed, "--kl-divergence")
    said = run(*command, QUANTJIT_ACT="f32", QUANTJIT_VERBOSE="1")
    require_service(said)
    divergence, same = last_row(said)
    print(f"{name}: mean divergence {divergence:.5f}, {same}% of the best tokens agree", flush=True)
    return divergence <= MOST_DIVERGENCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder of llama.cpp's programs")
    parser.add_argument("ik", type=Path, help="the folder of ik_llama.cpp's")
    parser.add_argument(
        "model", type=Path, help="a GGUF file in F16 whose rows are multiples of 256"
    )
    parser.add_argument("imatrix", type=Path, help="from llama-imatrix --output-format dat")
    parser.add_argument("text", type=Path)
    parser.add_argument("--types", nargs="+", default=(PLAIN + " " + INTERLEAVED).split())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [check(options, name, Path(folder)) for name in options.types]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
