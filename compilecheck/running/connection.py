"""The controller's end of one worker process."""

import contextlib
import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from compilecheck import folders
from compilecheck.errors import UsageError
from compilecheck.protocol import messages
from compilecheck.protocol.attempt import Attempt, News
from compilecheck.protocol.devices import Device
from compilecheck.protocol.jobs import Assignment, Seal, Startup
from compilecheck.protocol.transplants import OVERLAY_VARIABLE
from compilecheck.running import interruption, sealing

_BOOT = Path(__file__).parent.parent / "worker" / "boot.py"
# These would let a trial read or write the user's caches, or obey a bisection left half done.
_UNSET = ("TORCH_BISECT_", "TORCH_TRACE", "TRITON_CACHE_MANAGER", "TRITON_REMOTE_CACHE", "PYTEST_CURRENT_TEST")
_REMOTE_CACHES = ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE", "BUNDLED_AUTOTUNE")


Listener = Callable[[News], None]


class Cancelled(Exception):
    """The attempt was stopped from outside before it had a result."""


@dataclass(frozen=True)
class WorkerSpec:
    """How to start a worker. Trials with equal specs share a warm parent."""

    python: str
    device: Device | None = None  # None for a worker that prepares nothing
    build: str = ""  # names the torch build, for what is cached about it
    has_bytecode: bool = False
    imports_torch: bool = True  # false for the worker of a command, whose own processes do
    warms_up: bool = True  # false for a parent whose trials must be the first compile of their interpreter
    op_db: bool = False
    seal: Seal | None = None
    overlay: str | None = None  # a folder whose files it imports in place of torch's own

    @property
    def for_recordings(self) -> "WorkerSpec":
        """A recording is a script, so its worker imports torch even where a command's leaves that to the command."""
        return replace(self, imports_torch=True)

    @property
    def toolchain(self) -> Path:
        return folders.for_compilers(folders.cache() / "toolchains" / self.build)


def _environment(spec: WorkerSpec, scratch: str) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_UNSET)}
    if spec.seal:
        variables = sealing.variables(variables, scratch)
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
    if "OMP_WAIT_POLICY" not in variables:  # or each trial's idle threads spin on the cores that other trials need
        variables.setdefault("GOMP_SPINCOUNT", "10000")
    variables |= spec.device.variables if spec.device else {}
    variables |= {OVERLAY_VARIABLE: spec.overlay} if spec.overlay else {}
    if not spec.has_bytecode:  # compiling torch's source anew would double every start
        variables["PYTHONPYCACHEPREFIX"] = str(folders.bytecode())
        if not spec.seal:  # later runs load that bytecode, so a stranger may only read it
            del variables["PYTHONDONTWRITEBYTECODE"]
    return variables


class Worker:
    """A warm parent that forks for each job, or with `fresh` a new interpreter for one job.

    Closing our socket ends all its processes, so they also end if we are killed.
    """

    def __init__(self, spec: WorkerSpec, fresh: bool) -> None:
        self.fresh = fresh
        self._scratch = tempfile.mkdtemp(prefix="compilecheck-")
        self._seal, self._toolchain = spec.seal, str(spec.toolchain)
        if self._seal:
            self._seal = replace(self._seal, readable=[*self._seal.readable, self._toolchain])
            self._toolchain = f"{self._scratch}/toolchain"
            sealing.borrow_toolchain(spec.toolchain, self._toolchain)
            os.mkdir(f"{self._scratch}/kernels")
        self._link, theirs = socket.socketpair()
        startup = messages.encode(
            Startup(
                spec.device if spec.imports_torch else None,
                fresh,
                self._scratch,
                self._toolchain,
                spec.warms_up and not fresh,
                spec.op_db,
                self._seal,
            )
        )
        self._lock = threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            with theirs:
                self._process = subprocess.Popen(
                    [spec.python, str(_BOOT), str(theirs.fileno()), startup.decode()],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    env=_environment(spec, self._scratch),
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,  # Ctrl-C is ours to handle
                )
        except OSError as error:
            shutil.rmtree(self._scratch)
            raise UsageError(f"Cannot run the interpreter {spec.python}: {error.strerror}.") from None

    def has_ended(self, wait: float = 0) -> bool:
        with self._lock:
            if self._log.closed:
                return True
            hangup = select.poll()
            hangup.register(self._link, select.POLLRDHUP)
        return bool(hangup.poll(wait * 1000))

    def run(self, assignment: Assignment, cancel: threading.Event, listen: Listener) -> Attempt:
        if self._seal:  # it shares nothing with other workers, and the user's input is not for it
            kernels = assignment.built_kernels and f"{self._scratch}/kernels"
            assignment = replace(
                assignment, toolchain=self._toolchain, built_kernels=kernels, stdin=None, compile_threads=1
            )
        try:
            if self.fresh:
                return _exchange(self._link, assignment, cancel, listen)
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    socket.send_fds(self._link, [b"j"], [theirs.fileno()])
                return _exchange(ours, assignment, cancel, listen)
        except OSError:
            if cancel.is_set():
                raise Cancelled from None
            return Attempt(stopped="lost", output=self._last_words())

    def _last_words(self) -> str:
        with self._lock:
            if self._log.closed:  # by another trial that lost this worker too
                return ""
            size = os.fstat(self._log.fileno()).st_size
            return os.pread(self._log.fileno(), 4096, max(0, size - 4096)).decode(errors="replace")

    def hang_up(self) -> None:
        with self._lock:
            self._link.close()
            self._log.close()

    def close(self) -> None:
        self.hang_up()
        try:
            self._process.wait(timeout=30)
        except subprocess.TimeoutExpired:  # not one of ours, such as a --python that is no Python
            self._process.kill()
            self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)


def _exchange(link: socket.socket, assignment: Assignment, cancel: threading.Event, listen: Listener) -> Attempt:
    request = memoryview(messages.encode(assignment))
    reply = bytearray()
    link.setblocking(False)
    poller = select.poll()
    while True:
        if cancel.is_set() and (request or not assignment.task.writes.are_real):
            raise Cancelled
        poller.register(link, select.POLLOUT if request else select.POLLIN)
        if not poller.poll(100):
            if cancel.is_set():  # again and again, since the trial takes whatever comes with its assignment
                with contextlib.suppress(BlockingIOError):
                    link.send(bytes([interruption.passed_on]))
            continue
        if request:
            request = request[link.send(request) :]
        elif data := link.recv(1 << 20):
            reply += data
            while b"\n" in data and (end := reply.find(b"\n")) >= 0:
                message, reply = messages.decode(reply[:end], messages.Message), reply[end + 1 :]
                if isinstance(message, Attempt) and cancel.is_set():
                    raise Cancelled
                if isinstance(message, Attempt):
                    return message
                if not isinstance(message, News):
                    raise messages.ProtocolError(f"a worker cannot answer with {message!r}")
                listen(message)
        else:
            raise ConnectionError
