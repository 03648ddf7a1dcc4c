"""The controller's end of one worker process."""

import json
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compilecheck import folders
from compilecheck.errors import UsageError

PROTOCOL = 1
Job = dict[str, Any]
Facts = dict[str, Any]  # what a worker saw in one attempt, before any judgement

_BOOT = Path(__file__).parent.parent / "worker" / "boot.py"
# These would let a trial read or write the user's caches, or obey a bisection left half done.
_UNSET = ("TORCH_BISECT_", "TORCH_TRACE", "TRITON_CACHE_MANAGER", "TRITON_REMOTE_CACHE", "PYTEST_CURRENT_TEST")
_REMOTE_CACHES = ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE", "BUNDLED_AUTOTUNE")


class Cancelled(Exception):
    """The attempt was stopped from outside before it had a result."""


@dataclass(frozen=True)
class Recipe:
    """How to start a worker. Trials with equal recipes share a warm parent."""

    python: str
    device: str | None = None  # cpu | cuda | profile, or None for a worker that prepares nothing
    profile: str = "null"  # the card, as JSON
    build: str = ""  # names the torch build, for what is cached about it
    has_bytecode: bool = False

    @property
    def toolchain(self) -> Path:
        return folders.cache() / "toolchains" / self.build


def _environment(recipe: Recipe, scratch: str) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_UNSET)}
    variables |= {f"TORCHINDUCTOR_{name}_REMOTE_CACHE": "0" for name in _REMOTE_CACHES}
    variables |= {
        "TMPDIR": scratch,
        "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/inductor",
        "TRITON_CACHE_DIR": f"{scratch}/triton",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # the trials are what runs in parallel
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # or imports start the driver, which no fork survives
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    variables.setdefault("PYTHONHASHSEED", "0")
    if recipe.device in ("cpu", "profile"):
        variables["CUDA_VISIBLE_DEVICES"] = ""
    if recipe.device == "profile":  # line tables serve a debugger or a profiler, and no kernel runs
        variables.setdefault("TRITON_DISABLE_LINE_INFO", "1")
    if not recipe.has_bytecode:  # compiling torch's source anew would double every start
        del variables["PYTHONDONTWRITEBYTECODE"]
        variables["PYTHONPYCACHEPREFIX"] = str(folders.cache() / "bytecode")
    return variables


class Worker:
    """A warm parent that forks for each job, or with `fresh` a new interpreter for one job.

    Closing our socket ends all its processes, so they also end if we are killed.
    """

    def __init__(self, recipe: Recipe, fresh: bool) -> None:
        self.fresh = fresh
        self._scratch = tempfile.mkdtemp(prefix="compilecheck-")
        self._link, theirs = socket.socketpair()
        config = {
            "device": recipe.device,
            "profile": json.loads(recipe.profile),
            "fresh": fresh,
            "scratch": self._scratch,
            "toolchain": str(recipe.toolchain),
        }
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [recipe.python, str(_BOOT), str(theirs.fileno()), json.dumps(config)],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    env=_environment(recipe, self._scratch),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is ours to handle
                )
        except OSError as error:
            shutil.rmtree(self._scratch)
            raise UsageError(f"Cannot run the interpreter {recipe.python}: {error.strerror}.") from None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def run(self, job: Job, cancel: threading.Event) -> Facts:
        try:
            if self.fresh:
                return _exchange(self._link, job, cancel)
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    socket.send_fds(self._link, [b"j"], [theirs.fileno()])
                return _exchange(ours, job, cancel)
        except (OSError, ValueError):
            if cancel.is_set():
                raise Cancelled from None
            size = os.fstat(self._log.fileno()).st_size
            output = os.pread(self._log.fileno(), 4096, max(0, size - 4096))
            return {"outcome": "worker_lost", "output": output.decode(errors="replace")}

    def close(self) -> None:
        self._link.close()
        try:
            self._process.wait(timeout=30)
        except subprocess.TimeoutExpired:  # not one of ours, such as a --python that is no Python
            self._process.kill()
            self._process.wait()
        self._log.close()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _exchange(link: socket.socket, job: Job, cancel: threading.Event) -> Facts:
    request = memoryview(json.dumps(job | {"protocol": PROTOCOL}).encode() + b"\n")
    reply = bytearray()
    link.setblocking(False)
    poller = select.poll()
    while not reply.endswith(b"\n"):
        if cancel.is_set():
            raise Cancelled
        poller.register(link, select.POLLOUT if request else select.POLLIN)
        if not poller.poll(100):
            continue
        if request:
            request = request[link.send(request) :]
        elif data := link.recv(1 << 20):
            reply += data
        else:
            raise ConnectionError
    return json.loads(reply)
