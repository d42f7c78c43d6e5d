import copy
import os
import re
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig
from transformers.models.auto.auto_factory import _get_model_class

from .. import _c
from .._model import open_quietly
from .._product import Activations
from ._accounting import require_all_placed, require_shape
from ._checkpoints import find_weights, read_checkpoint
from ._encoded import Encoded
from ._gguf import read_gguf
from ._gguf_config import read_config
from ._gguf_tokens import suppressed_tokens
from ._layers import named_matrices, replace_parameters
from ._quantizer import METHOD, QuantjitConfig
from ._reading import Tensors
from ._tensor import PackedTensor

_HUB_OPTIONS = {
    *("revision", "subfolder", "token", "cache_dir", "local_files_only", "force_download"),
    *("repo_type", "endpoint", "etag_timeout", "headers", "local_dir", "max_workers"),
}


def _download(name: str, gguf_file: str | None, options: dict[str, Any]) -> Path:
    if gguf_file is None:
        folder = options.pop("subfolder", None) or ""
        wanted = [os.path.join(folder, f"*.{suffix}") for suffix in ("json", "safetensors")]
        below = os.path.join(folder, "*/*")
        root = snapshot_download(name, allow_patterns=wanted, ignore_patterns=below, **options)
        return Path(root, folder)
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", gguf_file):
        for part in range(1, int(split[2]) + 1):
            hf_hub_download(name, f"{split[1]}-{part:05}-of-{split[2]}.gguf", **options)
    return Path(hf_hub_download(name, gguf_file, **options))


def _locate(source: str | os.PathLike[str], gguf_file: str | None, options: dict[str, Any]) -> Path:
    path = Path(source)
    is_hub_name = isinstance(source, str) and re.fullmatch(
        r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.gguf)(?<!\.safetensors)(?<!\.json)", source
    )
    if is_hub_name and not path.exists():
        return _download(str(source), gguf_file, options)
    path = Path(path, options.get("subfolder") or "", gguf_file or "")
    path.stat()  # raises FileNotFoundError and its kin
    return path.parent if path.name == "config.json" else path


def _class_and_config(model_class: Any, config: Any) -> tuple[Any, Any]:
    """As an AutoModel chooses them."""
    named = getattr(transformers, (config.architectures or [""])[0], None)
    is_causal = type(config) in AutoModelForCausalLM._model_mapping
    if model_class is None:
        prefers_named = named and (config.is_encoder_decoder or not is_causal)
        model_class = named if prefers_named else AutoModelForCausalLM
    if hasattr(model_class, "_model_mapping"):
        if type(config) not in model_class._model_mapping:
            raise _c.ArgumentError(
                f"{model_class.__name__} has no {config.model_type}; pass its model_class"
            )
        model_class = _get_model_class(config, model_class._model_mapping)
    is_text_only = model_class.config_class is config.sub_configs.get("text_config")
    return model_class, config.get_text_config() if is_text_only else config


def _pop_quantization(config: Any) -> dict[str, Any]:
    found = [
        vars(own).pop(key, None)
        for own in (config, config.get_text_config())
        for key in ("quantization_config", "quantization")
    ]
    return next((dict(section) for section in found if section), {})


def _expand_strays(model: Any) -> None:
    """Those that went where no kernel reads them, such as into a router or a convolution."""
    served = {id(m.values) for _, m in named_matrices(model) if isinstance(m.values, PackedTensor)}
    strays = {
        name: values
        for name, values in model.named_parameters()
        if isinstance(values, Encoded) and id(values) not in served
    }
    replace_parameters(model, {id(own): nn.Parameter(own.dequantize()) for own in strays.values()})
    if quantized := [name for name, own in strays.items() if getattr(own, "is_compact", False)]:
        message = f"{len(quantized)} tensors outside linear layers, embeddings and experts"
        warnings.warn(f"{message} are floats now, such as {quantized[0]}", RuntimeWarning, 4)


def _load(tensors: Tensors, model_class: Any, config: Any, options: dict[str, Any]) -> Any:
    config.dtype = config.dtype or torch.float32
    model, info = model_class.from_pretrained(
        None,
        config=config,
        state_dict=tensors.as_state_dict(),
        **options | {"output_loading_info": True, "ignore_mismatched_sizes": True},
    )
    for mismatch in sorted(info["mismatched_keys"]):
        require_shape(*mismatch)
    require_all_placed(model, tensors, tensors.unexplained)
    _expand_strays(model)
    return model, info


def from_pretrained(
    source: str | os.PathLike[str],
    *,
    gguf_file: str | None = None,
    dtype: torch.dtype | str | None = None,
    act: Activations | None = None,
    model_class: Any = None,
    **options: Any,
) -> Any:
    """A transformers model whose quantized weights stay packed.

    `source` is a checkpoint's folder or one of its files, a GGUF file, or a name on the Hugging
    Face hub, where `gguf_file` picks a file. `dtype` is that of the activations and of the other
    weights, by default float32. Other keywords are those of transformers' `from_pretrained`.
    """
    if variant := options.pop("variant", None):
        raise _c.ArgumentError(
            f"variant is not applied; give its file as source, such as model.{variant}.safetensors"
        )
    hub_options = {key: options.pop(key) for key in options.keys() & _HUB_OPTIONS}
    options["dtype"] = dtype or options.pop("torch_dtype", None) or torch.float32
    path = _locate(source, gguf_file, hub_options)
    folder = path if path.is_dir() else path.parent
    is_checkpoint = path.is_dir() or path.suffix in (".safetensors", ".json")
    file = None if is_checkpoint else open_quietly(path)
    if "config" in options:
        config = copy.deepcopy(options.pop("config"))
    elif file is not None:
        config = read_config(file)
    elif (folder / "config.json").exists():
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    else:
        raise _c.FileError(
            f"{folder} has no config.json; for a GGUF model, name its file as gguf_file"
        )
    quantization = _pop_quantization(config)
    weights = find_weights(path, config)
    model_class, config = _class_and_config(model_class, config)
    for key in options.keys() & config.to_dict().keys() - {"dtype"}:
        setattr(config, key, options.pop(key))

    if quantization.get("quant_method") == METHOD:
        if options.get("quantization_config"):
            raise _c.ArgumentError(
                "a saved model keeps its formats; drop quantization_config, and use quantize_"
            )
        config.quantization_config = quantization | ({"act": act} if act else {})
        config.transformers_weights = weights.name
        model, info = model_class.from_pretrained(
            folder, config=config, **options | {"output_loading_info": True}
        )
    else:
        recipe = copy.copy(options.get("quantization_config") or QuantjitConfig())
        if not isinstance(recipe, QuantjitConfig):
            raise TypeError("quantization_config must be a quantjit.torch.QuantjitConfig")
        recipe.act = QuantjitConfig(act=act or recipe.act).act
        if file is None and (folder / "generation_config.json").exists():
            options.setdefault("generation_config", GenerationConfig.from_pretrained(folder))
        tensors = read_checkpoint(weights, config) if file is None else read_gguf(file, config)
        model, info = _load(tensors, model_class, config, options | {"quantization_config": recipe})
        if file is not None and model.can_generate():
            own = model.generation_config.suppress_tokens or ()
            model.generation_config.suppress_tokens = [*own, *suppressed_tokens(file)] or None
    vars(model.config).pop("transformers_weights", None)
    model.name_or_path = model.config.name_or_path = str(source)
    return (model, info) if options.get("output_loading_info") else model
