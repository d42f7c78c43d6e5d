from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .. import _c
from .._product import Activations
from .._weights import Weights
from . import _ops
from ._floats import weight_of
from ._layout import layout_of, read_layout, to_tensors, to_weights


def _is_watched(x: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    """Whether torch must see an operation. Otherwise its dispatcher only costs time."""
    return (
        torch.compiler.is_compiling()
        or type(x) is not torch.Tensor
        or (
            torch.is_grad_enabled()
            and (x.requires_grad or (bias is not None and bias.requires_grad))
        )
        or torch._C._get_tracing_state() is not None
        or torch._C._len_torch_dispatch_stack() != 0
    )


class Packed(nn.Module):
    """`weight` holds the bytes of panels. A state_dict also has their `layout`, in bytes."""

    input_order: torch.Tensor | None
    float_type: torch.Tensor
    reads_transposed = False

    def __init__(self, weights: "Weights | Packed") -> None:
        """Another module's weights are shared with it."""
        super().__init__()
        self._view: tuple[object, Weights] | None = None
        # Empty, but it follows the module's casts.
        self.register_buffer("float_type", torch.empty(0), persistent=False)
        if isinstance(weights, Packed):
            self._hold(weights.blocks, weights.layout, weights.input_order)
        else:
            blocks, input_order = to_tensors(weights)
            self._hold(blocks, layout_of(weights), input_order)

    def _hold(self, blocks: torch.Tensor, layout: str, input_order: torch.Tensor | None) -> None:
        self.layout = layout
        self.shape = read_layout(layout)[1]
        is_parameter = isinstance(blocks, nn.Parameter)
        self._parameters["weight"] = blocks if is_parameter else nn.Parameter(blocks, False)  # type: ignore[assignment]
        self.register_buffer("input_order", input_order)

    @property
    def blocks(self) -> Any:
        return self._parameters["weight"]

    @property
    def weight(self) -> Any:
        """A model that reads this, in place of calling the module, means the floats."""
        return weight_of(self)

    @property
    def packed(self) -> Weights:
        """A view of the weights, for quantjit's other functions."""
        blocks, order = self.blocks, self._buffers["input_order"]
        key = blocks.data_ptr(), order is not None and order.data_ptr()
        if self._view is None or self._view[0] != key:
            self._view = key, to_weights(blocks, self.layout, order)
        return self._view[1]

    def _product(
        self, x: torch.Tensor, bias: torch.Tensor | None, experts: torch.Tensor | None, act: str
    ) -> torch.Tensor:
        if not _is_watched(x, bias):
            return _ops.multiply(x, self.packed, bias, experts, act)
        stored = self.blocks, self.layout, self.input_order
        y: torch.Tensor = _ops.product(x, *stored, bias, experts, self.shape[-2], act)
        return y

    def extra_repr(self) -> str:
        return f"{read_layout(self.layout)[0].name}, {self.shape}"

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_view": None}  # type: ignore[no-any-return, no-untyped-call]

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[f"{prefix}layout"] = torch.frombuffer(
            bytearray(self.layout.encode()), dtype=torch.uint8
        )

    def _load_from_state_dict(self, state: Any, prefix: str, *arguments: Any) -> None:
        """It takes on the format of what is loaded."""
        if f"{prefix}weight" in state:
            if f"{prefix}layout" not in state:
                raise _c.ArgumentError(
                    f"{prefix}weight is not packed; load it into a float model, and quantize_ that"
                )
            layout = bytes(state.pop(f"{prefix}layout").numpy()).decode()
            if read_layout(layout)[1] != self.shape:
                raise _c.ArgumentError(
                    f"{prefix}weight is {read_layout(layout)[1]}, but its layer is {self.shape}"
                )
            order = state.get(f"{prefix}input_order")
            # Tied modules share the parameter, so that stays the same object.
            if self.blocks.shape != state[f"{prefix}weight"].shape:
                self.blocks.data = torch.empty_like(state[f"{prefix}weight"])
            self._hold(self.blocks, layout, None if order is None else torch.empty_like(order))
            self._view = None
        super()._load_from_state_dict(state, prefix, *arguments)


class Linear(Packed):
    """x @ weights.T + bias, in the type of x. The weights are frozen."""

    bias: nn.Parameter | None

    def __init__(
        self,
        weights: Weights | Packed,
        bias: torch.Tensor | None = None,
        *,
        act: Activations = "i8",
    ) -> None:
        super().__init__(weights)
        self.out_features, self.in_features = self.shape
        self.act = act
        is_parameter = bias is None or isinstance(bias, nn.Parameter)
        self.register_parameter("bias", bias if is_parameter else nn.Parameter(bias))  # type: ignore[arg-type]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self._product(x, self._parameters["bias"], None, self.act)


class Embedding(Packed):
    """Rows of the weights, times `scale`, in `dtype` or what the module is later cast to."""

    scale: torch.Tensor

    def __init__(
        self, weights: Weights | Packed, *, dtype: torch.dtype = torch.float32, scale: float = 1
    ) -> None:
        super().__init__(weights)
        self.num_embeddings, self.embedding_dim = self.shape
        self.float_type = torch.empty(0, dtype=dtype)
        self.register_buffer("scale", torch.tensor(scale, dtype=dtype), persistent=False)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        if not _is_watched(ids):
            return _ops.look_up(ids, self.packed, self.scale.dtype) * self.scale
        stored = self.blocks, self.layout, self.input_order
        rows: torch.Tensor = _ops.rows_at(ids, *stored, self.embedding_dim, self.scale.dtype)
        return rows * self.scale


class Experts(nn.Module):
    """The gated experts of a transformers model. Each of the weights is (experts, out, in)."""

    def __init__(
        self,
        gate: Weights | Packed,
        up: Weights | Packed,
        down: Weights | Packed,
        activation: Callable[[torch.Tensor], torch.Tensor],
        *,
        act: Activations = "i8",
    ) -> None:
        super().__init__()
        self.gate, self.up, self.down = Packed(gate), Packed(up), Packed(down)
        self.num_experts = self.up.shape[0]
        self.activation = activation
        self.act = act

    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        gates = self.activation(self.gate._product(hidden_states, None, top_k_index, self.act))
        hidden = gates * self.up._product(hidden_states, None, top_k_index, self.act)
        results = self.down._product(hidden, None, top_k_index.unsqueeze(-1), self.act).squeeze(-2)
        return (results * top_k_weights.unsqueeze(-1)).sum(-2).to(hidden_states.dtype)


class ScaledActivation(nn.Module):
    """AWQ divides an activation's results by what it multiplied the next layer's weights by."""

    def __init__(self, act: nn.Module, scales: torch.Tensor) -> None:
        super().__init__()
        self.act = act
        self.scales = nn.Parameter(scales, requires_grad=False)

    def forward(self, x: torch.Tensor) -> Any:
        return self.act(x) / self.scales
