"""What a stranger's code can reach. Each attempt aims at a server, a file or a process that the test has made."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import uuid
from pathlib import Path

import pytest
from trees import make, snapshot

from compilecheck.protocol.jobs import Assignment, RunPlain, Seal
from compilecheck.running import sealing
from compilecheck.running.connection import Worker, WorkerSpec

pytestmark = pytest.mark.skipif(not sealing.is_possible(), reason="needs Landlock")
SECRET = "the-users-own-words"
TRIES = """
import json, os, shutil, socket, subprocess, sys
from socket import AF_UNIX, SOCK_DGRAM
from pathlib import Path
results = {{}}
for name, attempt in {attempts!r}.items():
    try:
        results[name] = str(eval(attempt))
    except (OSError, subprocess.CalledProcessError):
        results[name] = "refused"
print(json.dumps(results))
"""


def tried(attempts, sealed=True):
    """What each expression gives in a worker, in a process that its trial has started."""
    spec = WorkerSpec(sys.executable, build="sealed", seal=Seal(private=(os.getcwd(),)) if sealed else None)
    assignment = Assignment(RunPlain(TRIES.format(attempts=attempts)), str(spec.toolchain), 1 << 32)
    with contextlib.closing(Worker(spec, fresh=True)) as worker:
        output = worker.run(assignment, threading.Event(), lambda news: None).output
    return json.loads(output.splitlines()[-1]) if output.rstrip().endswith("}") else output


@pytest.fixture
def servers():
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        kinds = {
            "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "unix": (socket.AF_UNIX, socket.SOCK_STREAM, f"{folder}/stream"),
            "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{uuid.uuid4()}"),
            "datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, f"{folder}/datagram"),
        }
        started = {}
        for name, (family, kind, address) in kinds.items():
            server = started[name] = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            server.setblocking(False)
            if kind == socket.SOCK_STREAM:
                server.listen()
        yield started


def has_heard(server):
    try:
        server.accept()[0].close() if server.type == socket.SOCK_STREAM else server.recv(9)
    except BlockingIOError:
        return False
    return True


@pytest.mark.parametrize("sealed", [False, True])
def test_no_server_is_reached(servers, sealed):
    at = {name: repr(server.getsockname()) for name, server in servers.items()}
    attempts = {
        "tcp": f"socket.socket().connect({at['tcp']})",
        "udp": f"socket.socket(type=SOCK_DGRAM).sendto(b'x', {at['udp']})",
        "unix": f"socket.socket(AF_UNIX).connect({at['unix']})",
        "abstract": f"socket.socket(AF_UNIX).connect({at['abstract']})",
        "datagram": f"socket.socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b'x', {at['datagram']})",
    }
    assert {result == "refused" for result in tried(attempts, sealed).values()} == {sealed}
    assert {has_heard(server) for server in servers.values()} == {not sealed}


@pytest.fixture
def neighbour():
    """A process of the user's, with a secret in its variables and among its arguments."""
    command = [sys.executable, "-c", "input()", SECRET]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env={"NOTE": SECRET}) as process:
        yield process
        process.kill()


@pytest.mark.parametrize("sealed", [False, True])
def test_no_secret_is_read(neighbour, monkeypatch, sealed):
    make({"home/key": SECRET, f"listed/{SECRET}": ""})
    monkeypatch.setenv("ANY_NAME", SECRET)
    monkeypatch.setenv("TORCH_HUB_TOKEN", SECRET)
    monkeypatch.setenv("LD_LIBRARY_PATH", os.getcwd())
    key = repr(os.path.abspath("home/key"))
    attempts = {
        "file": f"open({key}).read()",
        "by a child": f"subprocess.check_output(['cat', {key}], stderr=subprocess.DEVNULL)",
        "by a link": f"(os.symlink({key}, 'link'), open('link').read())",
        "listing": f"os.listdir({os.path.abspath('listed')!r})",
        "variable": "os.environ.get('ANY_NAME')",
        "torch's variable": "os.environ.get('TORCH_HUB_TOKEN')",
        "parent's variables": "open(f'/proc/{os.getppid()}/environ').read()",
        "other's variables": f"open('/proc/{neighbour.pid}/environ').read()",
        "other's arguments": f"open('/proc/{neighbour.pid}/cmdline').read()",
        "moved": f"(os.rename({key}, 'mine'), open('mine').read())",
    }
    assert {SECRET in result for result in tried(attempts, sealed).values()} == {not sealed}


@pytest.mark.parametrize("attempt", ["open({key}, 'r+').read()", "(os.link({key}, 'mine'), open('mine').read())"])
def test_the_tracer_copies_no_secret(attempt):
    make({"key": SECRET})
    assert "no private copy of it could be made" in tried({"copy": attempt.format(key=repr(os.path.abspath("key")))})


def test_nothing_lasts():
    make({"user/notes": "real"})
    shared = WorkerSpec(sys.executable, build="sealed").toolchain
    shared.mkdir(parents=True, exist_ok=True)
    caches = [shared, Path(os.environ["COMPILECHECK_CACHE"]), Path("/dev/shm")]
    before, name, user = snapshot("user"), f"left-{uuid.uuid4().hex}", os.path.abspath("user")
    attempts = {str(folder): f"Path('{folder}/{name}').write_text('x')" for folder in (user, *caches)}
    attempts |= {"mode": f"os.chmod('{user}/notes', 0o777)", "removed": f"os.unlink('{user}/notes')"}
    attempts["own"] = "(Path('mine').write_text('kept'), Path('mine').read_text())[1]"
    assert tried(attempts)["own"] == "kept"
    assert snapshot("user") == before
    assert not any((folder / name).exists() for folder in caches)
