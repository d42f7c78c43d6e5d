"""However a command ends, it leaves no temporary file, and an earlier output stays whole."""

import os
import signal
import subprocess

import numpy as np
import pytest

resource = pytest.importorskip("resource", reason="Windows has no signals; see tests/windows")

# Stands in for a file system without O_TMPFILE, and for a slow disk that holds a command in fsync.
SHIM = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
static int open_in(int folder, const char* path, int flags) {
  if ((flags & O_TMPFILE) == O_TMPFILE && *getenv("NAMED_ONLY")) return errno = EOPNOTSUPP, -1;
  return syscall(SYS_openat, folder, path, flags, 0666);
}
int open(const char* path, int flags, ...) { return open_in(AT_FDCWD, path, flags); }
int openat(int folder, const char* path, int flags, ...) { return open_in(folder, path, flags); }
int fsync(int file) { return raise(SIGSTOP); }
"""
RAW = ("w.bin", "--format", "q8_0", "--n", "64", "--k", "32", "--order", "row-major")
COMMANDS = {
    "quantize": ("quantize", "w.npy", "--format", "q4_0", "--out", "out"),
    "dequant": ("dequant", *RAW, "--out", "out"),
    "tune": ("tune", "--format", "q4_0", "--threads", "1", "--profile", "out"),
}
EARLIER = "version = 1\ncpu = {}\n"
SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGPIPE", "SIGXCPU", "SIGUSR1", "SIGRTMIN"]


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "shim.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=SHIM.encode(), check=True
    )
    return library


@pytest.fixture
def start(jitbench, tmp_path):
    """Starts a command, and in the end checks that it has added no file."""
    program = jitbench("--version").args[0]
    np.save(tmp_path / "w.npy", np.ones((64, 32), np.float32))
    (tmp_path / "w.bin").write_bytes(bytes(64 * 34))
    (tmp_path / "out").write_text(EARLIER)

    def run(command, prepare, **variables):
        def in_child():
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            prepare()

        return subprocess.Popen(
            [program, *COMMANDS[command]],
            cwd=tmp_path,
            env=os.environ | variables,
            preexec_fn=in_child,
        )

    yield run
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "w.bin", "w.npy"]


def signal_while_writing(start, shim, command, number, named_only, action=signal.SIG_DFL):
    def prepare():
        if number != signal.SIGKILL:
            signal.signal(number, action)

    process = start(command, prepare, LD_PRELOAD=str(shim), NAMED_ONLY="1" * named_only)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    process.send_signal(number)
    process.send_signal(signal.SIGCONT)
    return process.wait()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_leaves_the_earlier_file(start, shim, tmp_path, command, name):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_WRONLY))
    except OSError:
        pytest.skip("this file system has no O_TMPFILE")
    number = signal.Signals[name]
    assert signal_while_writing(start, shim, command, number, named_only=False) == -number
    assert (tmp_path / "out").read_text() == EARLIER


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", SIGNALS)
def test_a_named_temporary_file_goes_too(start, shim, command, name):
    number = signal.Signals[name]
    assert signal_while_writing(start, shim, command, number, named_only=True) == -number


def test_an_ignored_signal_stays_ignored(start, shim, tmp_path):
    assert signal_while_writing(start, shim, "dequant", signal.SIGHUP, True, signal.SIG_IGN) == 0
    assert np.load(tmp_path / "out").shape == (64, 32)


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("named_only", ["", "1"])
def test_a_failed_write_leaves_the_earlier_file(start, shim, tmp_path, command, named_only):
    def prepare():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))

    assert start(command, prepare, LD_PRELOAD=str(shim), NAMED_ONLY=named_only).wait() == 1
    assert (tmp_path / "out").read_text() == EARLIER
