import os
import re
from pathlib import Path
from typing import Any, get_args

import torch
from accelerate import init_empty_weights
from huggingface_hub import hf_hub_download, snapshot_download
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from .. import _c
from .._model import open_quietly
from .._product import Activations
from ._checkpoints import fill_from_checkpoint, fill_from_saved, find_weights
from ._filling import Filler
from ._gguf import fill_from_gguf
from ._gguf_config import read_config
from ._replacing import METHOD


def _download(name: str, gguf_file: str | None, options: dict[str, Any]) -> Path:
    if gguf_file is None:
        return Path(
            snapshot_download(
                name, allow_patterns=["*.json", "*.safetensors"], ignore_patterns="*/*", **options
            )
        )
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
    if options:
        raise TypeError(f"{next(iter(options))} is no option for a model on disk; leave it out")
    path = path / gguf_file if gguf_file else path
    path.stat()  # raises FileNotFoundError and its kin
    return path.parent if path.name == "config.json" else path


def _empty_model(config: Any, model_class: Any, dtype: torch.dtype) -> Any:
    for key in ("quantization_config", "quantization"):
        vars(config).pop(key, None)
    create = getattr(model_class, "from_config", None) or model_class._from_config
    # Buffers, such as RoPE's frequencies, are still made.
    with init_empty_weights(include_buffers=False):
        return create(config, dtype=dtype)


def from_pretrained(
    source: str | os.PathLike[str],
    *,
    gguf_file: str | None = None,
    dtype: torch.dtype = torch.float32,
    act: Activations = "i8",
    model_class: Any = AutoModelForCausalLM,
    **hub_options: Any,
) -> Any:
    """A transformers model whose quantized weights stay packed.

    `source` is a checkpoint's folder or one of its files, a GGUF file, or a name on the Hugging
    Face hub, where `gguf_file` picks a file. `dtype` is that of the activations and of the other
    weights.
    """
    _c.choose("act", get_args(Activations), act)
    path = _locate(source, gguf_file, hub_options)
    if path.is_dir() or path.suffix in (".safetensors", ".json"):
        folder = path if path.is_dir() else path.parent
        if not (folder / "config.json").exists():
            raise _c.FileError(
                f"{folder} has no config.json; for a GGUF model, name its file as gguf_file"
            )
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        quantization = getattr(config, "quantization_config", None) or {}
        weights = find_weights(path, config)
        filler = Filler(_empty_model(config, model_class, dtype), act)
        if quantization.get("quant_method") == METHOD:
            fill_from_saved(filler, weights, quantization["version"])
        else:
            fill_from_checkpoint(filler, weights)
        if (folder / "generation_config.json").exists():
            filler.model.generation_config = GenerationConfig.from_pretrained(folder)
    else:
        file = open_quietly(path)
        filler = Filler(_empty_model(read_config(file), model_class, dtype), act)
        fill_from_gguf(filler, file)
    filler.finish()
    return filler.model
