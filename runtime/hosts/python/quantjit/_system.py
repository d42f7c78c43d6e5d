"""What differs between operating systems."""

import ctypes
import mmap
import os
import signal
import subprocess
import sys
from ctypes import c_size_t, c_void_p
from pathlib import Path
from typing import NoReturn

_HERE = Path(__file__).parent

if sys.platform == "win32":
    LIBRARY = _HERE / "quantjit.dll"
    _KERNEL = ctypes.WinDLL("kernel32")

    def release_pages(address: int, size: int) -> None:
        # Unlocking pages that are not locked takes them out of the working set.
        _KERNEL.VirtualUnlock(c_void_p(address), c_size_t(size))

    def become(program: str, arguments: list[str]) -> NoReturn:
        # A process cannot be replaced here, so it waits for its child, and leaves Ctrl-C to that.
        signal.signal(signal.SIGINT, lambda *_: None)
        status = subprocess.call([_HERE / f"{program}.exe", *arguments])
        sys.exit(ctypes.c_int32(status).value)

else:
    LIBRARY = _HERE / "libquantjit.so.0"
    _LIBC = ctypes.CDLL(None)

    def release_pages(address: int, size: int) -> None:
        """Those of a mapped file stay readable, but no longer count as this process's memory."""
        _LIBC.madvise(c_void_p(address), c_size_t(size), mmap.MADV_DONTNEED)

    def become(program: str, arguments: list[str]) -> NoReturn:
        # Python ignores these, and a program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(_HERE / program, [program, *arguments])
