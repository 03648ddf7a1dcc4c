import contextlib
import functools
import io
import signal
import sys

import pytest
import typer
from support import Printed

from compilecheck.cli.main import main
from compilecheck.protocol.answers import CollectedEnv, Installed
from compilecheck.protocol.attempt import Attempt, Process
from compilecheck.protocol.jobs import CollectEnv, Identify
from compilecheck.running.runner import LocalRunner

_command_of = functools.cache(typer.main.get_command)  # building it takes longer than most commands


@pytest.fixture
def cli(capfd):
    """The command line inside this process, which spares an interpreter's start."""

    def run(*words, stdin="", **variables):
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(typer.main, "get_command", _command_of)
            patch.setattr(sys, "argv", ["compilecheck", *map(str, words)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
            for stream in ("stdout", "stderr"):
                patch.setattr(sys, stream, getattr(sys, stream))
            for name, value in variables.items():
                patch.setenv(name, value)
            try:
                main()
            finally:
                sys.stdout.flush()
        signal.signal(signal.SIGTERM, handler)
        return Printed(stop.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def workers(monkeypatch):
    """Replaces the workers by a function from a job to the events of its one process."""

    def install(events_of, gpus=0):
        def run(_runner, _spec, task, _fresh, _cancel):
            if isinstance(task, Identify):
                return Attempt([Process([Installed("3.11", "2.12.1", "13.0", None, {}, "", True)])])
            return Attempt([Process([CollectedEnv("")] if isinstance(task, CollectEnv) else events_of(task))])

        monkeypatch.setattr(LocalRunner, "run", run)
        monkeypatch.setattr(LocalRunner, "gpu_count", lambda _: gpus)
        monkeypatch.setattr(LocalRunner, "keeping_warm", lambda *_: contextlib.nullcontext())
        monkeypatch.setattr(LocalRunner, "expect_fresh", lambda *_: None)

    return install
