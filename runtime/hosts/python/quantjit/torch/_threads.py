"""Contexts that run on torch's own threads, so that two pools never spin for the same cores."""

import ctypes
import functools
import warnings

import torch

from .._context import Context


class _TorchContext(Context):
    def _host_pool(self) -> int:
        # GNU's, LLVM's and Intel's OpenMP all have this entry.
        team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
        if team is not None:
            return ctypes.cast(team, ctypes.c_void_p).value or 0
        message = "this torch has no OpenMP, so quantjit starts threads of its own"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return 0


@functools.cache
def _context_with(threads: int) -> Context:
    return _TorchContext(threads=threads)


def context() -> Context:
    """It follows torch.set_num_threads."""
    return _context_with(torch.get_num_threads())
