"""What the controlling process itself spends on a trial, with workers that answer at once."""

import threading
import time
from pathlib import Path

from compilecheck.diagnose.session import new_report
from compilecheck.render.sections import sections
from compilecheck.report.model import Environment
from compilecheck.running.connection import Facts, Job, Recipe
from compilecheck.running.oracle import Oracle
from compilecheck.running.placement import Place
from compilecheck.running.request import Request
from compilecheck.running.runner import LocalRunner
from compilecheck.running.trial_log import TrialLog
from compilecheck.settings import Settings
from compilecheck.targets import target as targets

_ERROR = 'Traceback (most recent call last):\n  File "torch/_inductor/ir.py", line 1, in f\n    g()\nKeyError: 1\n'


class InstantRunner(LocalRunner):
    def run(self, recipe: Recipe, job: Job, fresh: bool, cancel: threading.Event) -> Facts:
        if job["source"].rstrip().endswith("7"):
            return {"outcome": "compiled_error", "traceback": _ERROR}
        return {"outcome": "finished", "calls": 1, "graphs": 1}


def milliseconds_per_trial(folder: Path, trials: int) -> float:
    start, report = time.monotonic(), new_report("sweep")
    target = targets.from_source("n.py", folder / "n.py", "n = 0\n")
    place = Place(Recipe("python", "cpu"), Environment(id="e", torch="2", python="3", device="cpu"), Settings())
    log = TrialLog(folder / "log.jsonl", report, append=False)
    oracle = Oracle(InstantRunner(), report, log)
    oracle.ask_all(Request(target, place, {"n": n}, size="n") for n in range(trials))
    oracle.close()
    log.close()
    report.model_dump_json(indent=2)
    sections(report, brief=True)
    return (time.monotonic() - start) / trials * 1000
