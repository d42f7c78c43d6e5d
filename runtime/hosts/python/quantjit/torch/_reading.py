"""Tensors that transformers' loader asks for one at a time, so that few are in memory twice."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch

from .. import _c

Read = Callable[[], torch.Tensor]
_ALL_EXPERTS = re.compile(r"(.*\.experts\.)(gate|up|gate_up|down)_proj\.weight")


class _Unread:
    """Stands for a slice of a safetensors file."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def __getitem__(self, _: object) -> torch.Tensor:
        return self._read()


def _gate_and_up(gate: Read, up: Read) -> torch.Tensor:
    return torch.cat([gate(), up()], 1)


class Tensors(Mapping[str, torch.Tensor]):
    """By name. One that holds a projection of all experts becomes transformers' parameter."""

    def __init__(self, reads: Mapping[str, Read], unexplained: tuple[str, ...] = ()) -> None:
        self.unexplained = unexplained
        self._reads: dict[str, Read] = {}
        for name, read in reads.items():
            if found := _ALL_EXPERTS.fullmatch(name):
                gate, up = (reads.get(f"{found[1]}{half}_proj.weight") for half in ("gate", "up"))
                name = name.removesuffix(".weight")
                if gate and up and found[2] == "up":
                    continue
                if gate and up and found[2] == "gate":
                    name, read = f"{found[1]}gate_up_proj", partial(_gate_and_up, gate, up)
            if name in self._reads:
                raise _c.ArgumentError(f"two stored tensors are the model's {name}; remove one")
            self._reads[name] = read

    def __iter__(self) -> Iterator[str]:
        return iter(self._reads)

    def __len__(self) -> int:
        return len(self._reads)

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._reads[name]()

    def as_state_dict(self) -> dict[str, Any]:
        return {name: _Unread(read) for name, read in self._reads.items()}
