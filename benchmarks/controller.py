"""What the controlling process itself spends on a trial, with workers that answer at once."""

import threading
import time
from pathlib import Path

from compilecheck.protocol.attempt import Attempt, Process
from compilecheck.protocol.devices import Cpu
from compilecheck.protocol.events import Tally
from compilecheck.protocol.jobs import Job, Task
from compilecheck.protocol.outcomes import CompiledError, Finished
from compilecheck.render.sections import sections
from compilecheck.report.build import Run, build
from compilecheck.report.model import Environment
from compilecheck.running.connection import WorkerSpec
from compilecheck.running.oracle import Oracle
from compilecheck.running.placement import Place
from compilecheck.running.request import Request
from compilecheck.running.runner import LocalRunner
from compilecheck.running.trial_log import TrialLog
from compilecheck.settings import Settings
from compilecheck.targets import reading

_ERROR = 'Traceback (most recent call last):\n  File "torch/_inductor/ir.py", line 1, in f\n    g()\nKeyError: 1\n'


class InstantRunner(LocalRunner):
    def run(
        self, spec: WorkerSpec, task: Task, fresh: bool, cancel: threading.Event, gpu: str | None = None
    ) -> Attempt:
        assert isinstance(task, Job)
        if repr(task.program).count("7\\n"):
            return Attempt([Process([CompiledError(_ERROR)])])
        return Attempt([Process([Tally(calls=1, compared=1, graphs=1), Finished()])])


def milliseconds_per_trial(folder: Path, trials: int) -> float:
    start, run = time.monotonic(), Run("sweep")
    target = reading.from_source("n.py", folder / "n.py", "n = 0\n")
    environment = Environment(id="e", torch="2", python="3", device="cpu")
    place = Place(WorkerSpec("python", Cpu()), Cpu(), environment, Settings())
    log = TrialLog(folder / "log.jsonl", lambda: build(run), append=False)
    oracle = Oracle(InstantRunner(), log)
    oracle.ask_all(Request(target, place, {"n": n}, size="n") for n in range(trials))
    oracle.close()
    log.close()
    report = build(run, oracle.ledger)
    report.model_dump_json(indent=2)
    sections(report, brief=True)
    return (time.monotonic() - start) / trials * 1000
