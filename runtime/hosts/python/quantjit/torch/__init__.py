"""PyTorch and transformers models on packed weights: `quantjit.torch.from_pretrained(folder)`."""

try:
    import accelerate  # noqa: F401
    import transformers  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}; run: pip install 'quantjit[torch]'", name=error.name
    ) from None

from ._cache import Cache
from ._loading import from_pretrained
from ._modules import Embedding, Experts, Linear
from ._quantize import plan, quantize_

__all__ = ["Cache", "Embedding", "Experts", "Linear", "from_pretrained", "plan", "quantize_"]
