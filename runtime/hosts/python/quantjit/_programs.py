"""The entry points that pip puts on the PATH. Each becomes a program of this folder."""

import sys

from ._system import become


def jitbench() -> None:
    become("jitbench", sys.argv[1:])


def quantjit_run() -> None:
    become("quantjit-run", sys.argv[1:])
