"""Weights times a factor, without loss: each row gets the factor in its header."""

import functools
import re

import numpy as np
from numpy.typing import NDArray

from .. import _c
from .._format import Format
from .._weights import Weights

_FACTOR = np.dtype("<f4")
_TEXT = r"(\"\"\"|'''|[\"'])(.*?)\2"


def _key(name: str, value: str = r"[^\n]*") -> re.Pattern[str]:
    return re.compile(rf"^([ \t]*[\"']?{name}[\"']?[ \t]*=[ \t]*){value}", re.M | re.S)


@functools.lru_cache(maxsize=64)
def _with_factor(descriptor: str, header: int) -> Format:
    """A field, and no constant in `value`, so that all tensors of a format share their kernels."""
    text = _key("value", _TEXT).sub(r"\1\2tensor_factor * (\3)\2", descriptor, count=1)
    text = _key("name", _TEXT).sub(r"\1\2\3_scaled\2", text, count=1)
    text = _key("(?:row_header_bytes|gguf_type)").sub("", text)
    text = _key("gguf_fork_types", r"(?:\{.*?\}|\[.*?\])").sub("", text)
    return Format.parse(
        f"row_header_bytes = {header + _FACTOR.itemsize}\n{text}\n"
        '[field.tensor_factor]\ntype = "f32"\nscope = "row"\n'
        f"bits = [{{ byte = {header}, width = 32 }}]\n"
    )


def scaled(weights: Weights, factors: NDArray[np.float32]) -> Weights:
    """Row-major weights, with a factor for each expert, or one for a matrix."""
    experts, outputs = (1, *weights.shape)[-3:-1]
    if len(factors) != experts or not np.isfinite(factors).all():
        raise _c.ArgumentError(f"it must hold {experts} finite factors; convert the model again")
    header = _c.query(_c.FormatInfo, "qj_format_get_info", weights.format._handle).row_header_bytes
    rows = weights.data.reshape(experts * outputs, -1)
    added = np.repeat(factors.astype(_FACTOR), outputs)[:, np.newaxis].view(np.uint8)
    data = np.concatenate([rows[:, :header], added, rows[:, header:]], axis=1)
    format = _with_factor(weights.format.descriptor, header)
    return Weights(format, weights.shape, data, order="row-major")
