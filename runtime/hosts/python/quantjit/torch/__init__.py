"""PyTorch and transformers models on packed weights: `quantjit.torch.from_pretrained(folder)`."""

try:
    import transformers  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}; run: pip install 'quantjit[torch]'", name=error.name
    ) from None

from ._cache import Cache
from ._loading import from_pretrained
from ._modules import Embedding, Experts, Linear
from ._quantize import plan, quantize_
from ._quantizer import QuantjitConfig
from ._tensor import PackedTensor

__all__ = [
    "Cache",
    "Embedding",
    "Experts",
    "Linear",
    "PackedTensor",
    "QuantjitConfig",
    "from_pretrained",
    "plan",
    "quantize_",
]
