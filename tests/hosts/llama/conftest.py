import contextlib
import hashlib
import os
import re
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import models
import pytest
from logits import Bench, wait_for

ROOT = Path(__file__).resolve().parents[3]
LAUNCHER = Path(os.environ.get("QUANTJIT_RUN", ROOT / "build" / "quantjit-run")).resolve()
HOSTS = [Path(folder) for folder in os.environ.get("LLAMA_CPP_BINS", "").split(":") if folder]
NO_HOST = pytest.mark.skip(
    reason="LLAMA_CPP_BINS names no llama.cpp; tests/hosts/llama/run sets it"
)


def environment_with(variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("QUANTJIT_")}
    return inherited | {name: str(value) for name, value in variables.items()}


def contents_of(folder):
    def content(path):
        digest = path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
        return digest, path.lstat().st_mode

    return {str(path.relative_to(folder)): content(path) for path in folder.rglob("*")}


def lines_of(result):
    return re.findall(r"quantjit: (.*)", result.stderr)


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(
    scope="session",
    params=HOSTS or [pytest.param(None, marks=NO_HOST)],
    ids=lambda folder: folder and folder.parent.name,
)
def host(request):
    """A folder with llama.cpp's programs."""
    return request.param


@pytest.fixture(scope="session")
def libraries(host):
    return host if any(host.glob("libggml-cpu*")) else host.parent / "lib"


@pytest.fixture(scope="session")
def launcher():
    return LAUNCHER


@pytest.fixture(scope="session")
def run():
    def run(*command, status=0, **variables):
        result = subprocess.run(
            list(map(str, command)),
            env=environment_with(variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=300,
            check=False,
        )
        allowed = status if isinstance(status, tuple) else (status,)
        assert result.returncode in allowed, result.stdout[-2000:] + result.stderr[-4000:]
        return result

    return run


@pytest.fixture(scope="session")
def bench(run, launcher, host, tmp_path_factory):
    return Bench(run, launcher, host, tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def shipped(run, launcher, tmp_path_factory):
    """The same on a llama.cpp with loadable back ends and an RPC server, beside whisper.cpp."""
    if "LLAMA_CPP_SHIPPED" not in os.environ:
        pytest.skip("LLAMA_CPP_SHIPPED names no folder; tests/hosts/llama/run sets it")
    folder = Path(os.environ["LLAMA_CPP_SHIPPED"])
    return Bench(run, launcher, folder, tmp_path_factory.mktemp("shipped"))


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """Runs a server on a free port of loopback. Gives the port, and a reader of its log."""

    @contextlib.contextmanager
    def start(*command, **variables):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        log = tmp_path_factory.mktemp("server") / "log"
        arguments = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
        with log.open("w") as file:
            server = subprocess.Popen(
                arguments,
                env=environment_with(variables),
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        try:
            wait_for(lambda: is_listening(port) or server.poll() is not None)
            assert server.poll() is None, log.read_text(errors="replace")
            yield port, lambda: log.read_text(errors="replace")
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()

    return start


@pytest.fixture(scope="session")
def stand_in(run, launcher, libraries):
    """Runs a case of loads.py, a stand-in host, on this llama.cpp's ggml."""

    def stand_in(case, wrapper=(), **variables):
        script = Path(__file__).with_name("loads.py")
        return run(*wrapper, launcher, sys.executable, script, libraries, case, **variables)

    return stand_in


@pytest.fixture(scope="session")
def small_model(run, host, tmp_path_factory):
    """Gives a dense model with 6 million weights, by the name of its recipe."""
    folder = tmp_path_factory.mktemp("small")
    models.write_model(folder / "F32", models.Architecture(width=512, hidden=1536))

    def small_model(recipe):
        if not (folder / recipe).exists():
            run(host / "llama-quantize", folder / "F32", folder / recipe, recipe)
        return folder / recipe

    return small_model


@pytest.fixture(scope="session")
def completion(host, small_model):
    """Gives the command for two tokens from that model."""

    def completion(recipe, *options):
        fixed = "-p a -n 2 -t 1 -c 256 --temp 0 -no-cnv --no-warmup --ignore-eos"
        return [host / "llama-completion", "-m", small_model(recipe), *fixed.split(), *options]

    return completion


@pytest.fixture
def generated(run, tmp_path):
    """Runs llama-completion, and gives its tokens and stderr. The tokens come from its session
    file, since it prints on a thread, and on a busy machine may exit before the last of them."""

    def generated(*command, **variables):
        session = tmp_path / "session"
        session.unlink(missing_ok=True)
        said = run(*command, "--prompt-cache", session, "--prompt-cache-all", **variables).stderr
        _magic, _version, count = struct.unpack_from("3i", stored := session.read_bytes())
        return struct.unpack_from(f"{count}i", stored, 12), said

    return generated


@pytest.fixture(scope="session")
def fake_files(run, tmp_path_factory):
    library = tmp_path_factory.mktemp("fake") / "fake_files.so"
    source = Path(__file__).with_name("fake_files.c")
    run(
        os.environ.get("CC", "cc"),
        "-shared",
        "-fPIC",
        "-D_GNU_SOURCE",
        source,
        "-o",
        library,
        "-ldl",
    )
    return library


@pytest.fixture
def two_nodes(fake_files, tmp_path):
    """The variables for a STAND-IN with two NUMA nodes, both of which have every CPU."""
    folder = tmp_path / "sys/devices/system/node"
    for node in ("node0", "node1"):
        (folder / node).mkdir(parents=True)
        (folder / node / "cpulist").write_text("0-1023\n")
    (folder / "online").write_text("0-1\n")
    return {"LD_PRELOAD": fake_files, "FAKE_ROOT": tmp_path}
