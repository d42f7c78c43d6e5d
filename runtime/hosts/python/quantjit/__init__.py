"""Fast products with quantized weights: `x @ quantjit.load("model.gguf")[name].T`."""

from . import _c
from ._attention import attention
from ._c import Error
from ._cache import Cache
from ._context import Context, Isa
from ._convert import Plan, convert
from ._format import Format, formats
from ._model import Model, load
from ._product import Activations, Gating
from ._recurrent import convolve, delta_rule, scan
from ._weights import Order, Weights, dequantize, matmul_wt, prepack, quantize

__all__ = [
    "Activations",
    "Cache",
    "Context",
    "Error",
    "Format",
    "Gating",
    "Isa",
    "Model",
    "Order",
    "Plan",
    "Weights",
    "attention",
    "convert",
    "convolve",
    "delta_rule",
    "dequantize",
    "formats",
    "load",
    "matmul_wt",
    "prepack",
    "quantize",
    "scan",
]
__version__: str = _c.text(_c.library.qj_version())
