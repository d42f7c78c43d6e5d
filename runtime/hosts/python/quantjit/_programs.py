"""The entry points that pip puts on the PATH. Each becomes a program of this folder."""

import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    # Python ignores these, and a program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).with_name(name), [name, *sys.argv[1:]])


def jitbench() -> None:
    _become("jitbench")


def quantjit_run() -> None:
    _become("quantjit-run")
