"""Each scheme's own library, as a writer and a decoder of one layer."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch


@dataclass
class Layer:
    config: dict[str, Any]  # for config.json
    arrays: dict[str, torch.Tensor]  # by the end of their names
    decoded: torch.Tensor


def submodule(name: str) -> Any:
    """Without the __init__ of its packages, which want an older transformers."""
    parts = name.split(".")
    path = None
    for package in (".".join(parts[:count]) for count in range(1, len(parts))):
        spec = importlib.machinery.PathFinder.find_spec(package, path)
        assert spec is not None, f"install {package}"
        sys.modules.setdefault(package, importlib.util.module_from_spec(spec))
        path = spec.submodule_search_locations
    return importlib.import_module(name)


def linear_with(weight: torch.Tensor) -> torch.nn.Linear:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta")
    linear.weight = torch.nn.Parameter(weight.clone(), requires_grad=False)
    return linear


def round_to_groups(
    weight: torch.Tensor, bits: int, groups: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    """GPTQ and AWQ pack what their calibration has rounded. Gives that, scales and zeros."""
    members = [weight[:, groups == group] for group in range(int(groups.max()) + 1)]
    low = torch.stack([part.amin(1) for part in members], 1).clamp(max=0)
    high = torch.stack([part.amax(1) for part in members], 1).clamp(min=0)
    scales = ((high - low) / (2**bits - 1)).half().float()
    zeros = (-low / scales).round().clamp(1, 2**bits - 1)
    codes = ((weight / scales[:, groups]).round() + zeros[:, groups]).clamp(0, 2**bits - 1)
    return (codes - zeros[:, groups]) * scales[:, groups], scales, zeros


def gptq(
    weight: torch.Tensor, bits: int, group: int, *, act_order: bool = False, version: int = 1
) -> Layer:
    from transformers import GPTQConfig

    out, inputs = weight.shape
    groups = torch.arange(inputs, dtype=torch.int32) // (group if group > 0 else inputs)
    if act_order:
        groups = groups[torch.randperm(inputs, generator=torch.Generator().manual_seed(inputs))]
    rounded, scales, zeros = round_to_groups(weight, bits, groups)
    packer = submodule("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    layer = packer(bits, group, inputs, out, False, weight_dtype=torch.float32)
    layer.pack(linear_with(rounded), scales, zeros, groups)
    arrays = {f".{name}": getattr(layer, name) for name in ("qweight", "qzeros", "g_idx")}
    arrays[".scales"] = layer.scales.half()
    if version == 2:
        # As GPTQModel converts a checkpoint.
        arrays[".qzeros"] = layer.qzeros + sum(1 << shift for shift in range(0, 32, bits))
    form = "gptq" if version == 1 else "gptq_v2"
    config = GPTQConfig(bits, group_size=group, desc_act=act_order, sym=False, format=form)
    return Layer({"quantization_config": config.to_dict()}, arrays, layer(torch.eye(inputs)).T)


def awq(weight: torch.Tensor, group: int) -> Layer:
    from transformers import AwqConfig

    gemm = submodule("awq.modules.linear.gemm")
    rounded, scales, zeros = round_to_groups(weight, 4, torch.arange(weight.shape[1]) // group)
    layer = gemm.WQLinear_GEMM.from_linear(
        linear_with(rounded), 4, group, scales=scales.T, zeros=zeros.T
    )
    arrays = {f".{name}": getattr(layer, name) for name in ("qweight", "qzeros", "scales")}
    decoded = gemm.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, group)
    return Layer({"quantization_config": AwqConfig(group_size=group).to_dict()}, arrays, decoded.T)


def auto_round(weight: torch.Tensor, packing: str, *, dynamic: bool = False) -> Layer:
    """With `dynamic`, a pattern gives this layer other options than the rest."""
    module = "qlinear_torch" if packing == "auto_round" else "qlinear_torch_zp"
    (out, inputs), bits, group = weight.shape, 4, 32
    rounded, scales, zeros = round_to_groups(weight, bits, torch.arange(inputs) // group)
    packer = submodule(f"auto_round_extension.torch.{module}").QuantLinear
    layer = packer(bits, group, inputs, out, False)
    layer.device = "cpu"
    layer.pack(linear_with(rounded), scales, zeros, device="cpu")
    arrays = {f".{name}": getattr(layer, name) for name in ("qweight", "qzeros", "scales")}
    layer.scales = layer.scales.float()
    own = {"bits": bits, "group_size": group, "sym": False}
    config = {"data_type": "int", "iters": 1000, "nsamples": 512, "autoround_version": "0.16.1"}
    if dynamic:
        config |= {"quant_method": "gptq", "provider": "auto-round", "desc_act": False}
        config |= {"bits": 8, "group_size": 64, "sym": True}
        config["dynamic"] = {"-:.*head.*": {}, "+:.*layer.*": own}
    else:
        config |= own | {"quant_method": "auto-round", "packing_format": packing}
        config["extra_config"] = {"head": {"bits": 16, "data_type": "float"}, "up": {"bits": 8}}
    return Layer({"quantization_config": config}, arrays, layer(torch.eye(inputs)).T)


def modelopt(weight: torch.Tensor) -> Layer:
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    packed, scales, factor = NVFP4QTensor.quantize(weight, 16)
    arrays = {".weight": packed._quantized_data, ".weight_scale": scales, ".weight_scale_2": factor}
    decoded = packed.dequantize(scale=scales, double_scale=factor, block_sizes={-1: 16})
    options = {"quant_algo": "NVFP4", "group_size": 16, "kv_cache_quant_algo": "FP8"}
    config = convert_hf_quant_config_format({"quantization": options})
    return Layer(
        {"quantization_config": config}, arrays | {".input_scale": torch.ones(())}, decoded
    )


def bitsandbytes_8(weight: torch.Tensor) -> Layer:
    from bitsandbytes import functional, nn
    from transformers import BitsAndBytesConfig

    layer = nn.Linear8bitLt(weight.shape[1], weight.shape[0], False, has_fp16_weights=False)
    layer.load_state_dict({"weight": weight})
    arrays = {f".{name}": array for name, array in layer.to("cpu").state_dict().items()}
    decoded = functional.int8_vectorwise_dequant(arrays[".weight"], arrays[".SCB"])
    config = BitsAndBytesConfig(load_in_8bit=True).to_dict()
    return Layer({"quantization_config": config}, arrays, decoded)


def bitsandbytes(
    weight: torch.Tensor, kind: str, *, nested: bool, storage: torch.dtype = torch.uint8
) -> Layer:
    from bitsandbytes import functional
    from transformers import BitsAndBytesConfig

    codes, state = functional.quantize_4bit(
        weight, quant_type=kind, compress_statistics=nested, quant_storage=storage
    )
    arrays = {f".weight.{name}": array for name, array in state.as_dict(packed=True).items()}
    config = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type=kind,
        bnb_4bit_use_double_quant=nested,
        bnb_4bit_quant_storage=storage,
    )
    decoded = functional.dequantize_4bit(codes, state)
    return Layer({"quantization_config": config.to_dict()}, arrays | {".weight": codes}, decoded)


def mlx(weight: torch.Tensor, bits: int, group: int) -> Layer:
    import mlx.core as mx

    codes, scales, biases = mx.quantize(mx.array(weight.half().numpy()), group, bits)
    decoded = mx.dequantize(
        codes, scales.astype(mx.float32), biases.astype(mx.float32), group, bits
    )
    stored = {".weight": codes, ".scales": scales, ".biases": biases}
    arrays = {name: torch.from_numpy(np.array(array)) for name, array in stored.items()}
    options = {"group_size": group, "bits": bits, "mode": "affine"}
    config = {"quantization": options, "quantization_config": options}
    return Layer(config, arrays, torch.from_numpy(np.array(decoded)))


def mlx_mxfp4(weight: torch.Tensor) -> Layer:
    import mlx.core as mx

    codes, scales = mx.quantize(mx.array(weight.numpy()), mode="mxfp4")
    decoded = mx.dequantize(codes, scales, mode="mxfp4").astype(mx.float32)
    stored = {".weight": codes, ".scales": scales}
    arrays = {name: torch.from_numpy(np.array(array)) for name, array in stored.items()}
    config = {"quantization": {"group_size": 32, "bits": 4, "mode": "mxfp4"}}
    return Layer(config, arrays, torch.from_numpy(np.array(decoded)))


def fp8(weight: torch.Tensor, tile: tuple[int, int], scale_fmt: str = "float") -> Layer:
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = FineGrainedFP8Config(weight_block_size=tile, scale_fmt=scale_fmt)
    quantizer = SimpleNamespace(quantization_config=config)
    arrays = Fp8Quantize(quantizer).convert({".weight": [weight]})
    decoded = Fp8Dequantize(quantizer)._dequantize_one(
        arrays[".weight"], arrays[".weight_scale_inv"], torch.float32
    )
    return Layer({"quantization_config": config.to_dict()}, arrays, decoded)


def mxfp4(weight: torch.Tensor) -> Layer:
    """Its quantizer needs a GPU, so these are random codes for two experts."""
    from transformers import Mxfp4Config
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    shape = (2, weight.shape[0] // 2, weight.shape[1] // 32)
    blocks = torch.randint(256, (*shape, 16), dtype=torch.uint8)
    scales = torch.randint(118, 124, shape, dtype=torch.uint8)
    decoded = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    arrays = {".weight_blocks": blocks, ".weight_scales": scales}
    return Layer({"quantization_config": Mxfp4Config().to_dict()}, arrays, decoded)


def compressed_tensors(weight: torch.Tensor, preset: str, **changes: Any) -> Layer:
    from compressed_tensors import quantization
    from compressed_tensors.compressors import compress_module, decompress_module
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = scheme.weights.model_copy(update=changes)
    if scheme.input_activations and not scheme.input_activations.dynamic:
        scheme.input_activations = None
    linear: Any = linear_with(weight)
    quantization.initialize_module_for_quantization(linear, scheme)
    rows, groups = (1, 1, *linear.weight_scale.shape)[-2:]
    tiles = weight.view(rows, -1, groups, weight.shape[1] // groups)
    low, high = tiles.amin((1, 3)), tiles.amax((1, 3))
    divisor = None
    if hasattr(linear, "weight_global_scale"):
        divisor = linear.weight_global_scale.data = generate_gparam(weight.min(), weight.max())
    for name, found in zip(
        ("weight_scale", "weight_zero_point"),
        calculate_qparams(low, high, scheme.weights, divisor),
        strict=True,
    ):
        if hasattr(linear, name):
            getattr(linear, name).data.copy_(found.view(getattr(linear, name).shape))
    compress_module(linear)
    arrays = {f".{name}": array.clone() for name, array in linear.state_dict().items()}
    config = quantization.QuantizationConfig(
        config_groups={"group_0": scheme},
        format=scheme.format,
        quantization_status="compressed",
        ignore=["lm_head"],
    ).model_dump(mode="json")
    decompress_module(linear)
    return Layer({"quantization_config": config}, arrays, linear.weight.data)


def _scheme(
    write: Callable[..., Layer], *arguments: Any, **options: Any
) -> Callable[[torch.Tensor], Layer]:
    return lambda weight: write(weight, *arguments, **options)


SCHEMES = {
    "gptq-4": _scheme(gptq, 4, 64),
    "gptq-4-act-order": _scheme(gptq, 4, 32, act_order=True),
    "gptq-8-channels": _scheme(gptq, 8, -1),
    "gptq-2": _scheme(gptq, 2, 32),
    "gptq-v2-4": _scheme(gptq, 4, 64, version=2),
    "gptq-v2-8-act-order": _scheme(gptq, 8, 64, act_order=True, version=2),
    "awq": _scheme(awq, 64),
    "auto-round": _scheme(auto_round, "auto_round"),
    "auto-round-gptq": _scheme(auto_round, "auto_round:auto_gptq"),
    "gptq-dynamic": _scheme(auto_round, "auto_gptq", dynamic=True),
    "modelopt-nvfp4": _scheme(modelopt),
    "int8": _scheme(bitsandbytes_8),
    "nf4-in-bf16": _scheme(bitsandbytes, "nf4", nested=False, storage=torch.bfloat16),
    "mlx-mxfp4": _scheme(mlx_mxfp4),
    "nf4": _scheme(bitsandbytes, "nf4", nested=False),
    "nf4-nested": _scheme(bitsandbytes, "nf4", nested=True),
    "fp4-nested": _scheme(bitsandbytes, "fp4", nested=True),
    **{f"mlx-{bits}": _scheme(mlx, bits, 32 if bits % 2 else 64) for bits in (2, 3, 4, 5, 6, 8)},
    "fp8": _scheme(fp8, (16, 64)),
    "fp8-ue8m0": _scheme(fp8, (8, 32), "ue8m0"),
    "mxfp4": _scheme(mxfp4),
    "w4a16": _scheme(compressed_tensors, "W4A16", group_size=64),
    "w4a16-asymmetric": _scheme(compressed_tensors, "W4A16_ASYM", group_size=32),
    "w8a16": _scheme(compressed_tensors, "W8A16", strategy="channel", group_size=None),
    "w8a16-asymmetric": _scheme(
        compressed_tensors, "W8A16", strategy="group", group_size=64, symmetric=False
    ),
    "w8a8": _scheme(compressed_tensors, "W8A8"),
    "fp8-tensor": _scheme(compressed_tensors, "FP8"),
    "fp8-channels": _scheme(compressed_tensors, "FP8_DYNAMIC"),
    "fp8-tiles": _scheme(compressed_tensors, "FP8_BLOCK", block_structure=[16, 64]),
    "w2a16": _scheme(compressed_tensors, "W4A16", group_size=64, num_bits=2),
    "w2a16-asymmetric": _scheme(compressed_tensors, "W4A16_ASYM", group_size=64, num_bits=2),
    "w3a16": _scheme(compressed_tensors, "W4A16", group_size=64, num_bits=3),
    "w4afp8": _scheme(compressed_tensors, "W4AFP8", group_size=64),
    "mxfp8": _scheme(compressed_tensors, "MXFP8"),
    "nvfp4": _scheme(compressed_tensors, "NVFP4A16"),
    "mxfp4-compressed": _scheme(compressed_tensors, "MXFP4A16"),
}
