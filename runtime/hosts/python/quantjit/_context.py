import functools
import os
import warnings
from ctypes import byref
from typing import Literal, get_args

from . import _c

Isa = Literal["best", "scalar", "avx2", "avx-vnni", "avx512", "avx512-vnni", "amx"]


class Context:
    """A kernel table and a thread pool. `threads=0` takes the CPUs that the process may use."""

    def __init__(
        self, *, threads: int = 0, isa: Isa = "best", profile: str | os.PathLike[str] | None = None
    ) -> None:
        if not 0 <= threads < 2**64:
            raise _c.ArgumentError(f"threads is {threads}; give a count, or 0 for all usable CPUs")
        options = _c.ContextOptions(isa=_c.choose("isa", get_args(Isa), isa), threads=threads)
        if profile is not None:
            loaded = _c.create("profile", "qj_profile_load", _c.c_string(os.fsencode(profile)))
            options.profile = loaded.address
        options.run_team = self._host_pool()
        self._handle = _c.create("context", "qj_context_create", options)
        info = self._info()
        self.isa: str = _c.text(_c.library.qj_isa_name(info.isa))
        self.threads: int = info.threads
        self.threads_reason: str = _c.text(info.threads_reason)
        self._reported: bytes | None = None
        if info.profile_problems:
            warnings.warn(_c.text(info.profile_problems), RuntimeWarning, stacklevel=2)

    def _host_pool(self) -> int:
        """The address of a function that lends threads, or 0 to have its own."""
        return 0

    # A model makes these two calls for each layer of each token, so they do without _c.call.

    def _info(self) -> _c.Struct:
        info = _c.ContextInfo()
        _c.check(_c.library.qj_context_get_info(self._handle.pointer, byref(info)))
        return info

    def _run(self, function: str, call: _c.Struct) -> None:
        _c.check(getattr(_c.library, function)(self._handle.pointer, byref(call)))
        self._report_fallback(stacklevel=4)

    def _report_fallback(self, stacklevel: int) -> None:
        fallback = self._info().fallback
        if fallback != self._reported:
            self._reported = fallback
            warnings.warn(
                f"products are slow, as they are {_c.text(fallback)}",
                RuntimeWarning,
                stacklevel=stacklevel,
            )


@functools.cache
def default_context() -> Context:
    return Context()
