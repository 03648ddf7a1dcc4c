"""Holds `check` against plain Python on a folder of scripts: `python benchmarks/outside.py FOLDER`.

Each script runs three times: with the compiler off, as it is, and under `check`. The first two say which verdict to
expect. They run a copy of the script in an empty folder, but unguarded, so read it first.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from compilecheck.diagnose.session import Session
from compilecheck.report.build import Run
from compilecheck.settings import Settings
from compilecheck.targets import reading
from compilecheck.trial.purpose import Purpose

_KEPT_CHARS = 1500


@dataclass
class Row:
    script: str
    off: str  # "runs", "fails" or "timeout"
    plain: str
    check: str  # the trial's status, or "no report"
    kind: str | None
    compiles: bool
    seconds: float
    said: dict[str, str]  # for each run, the end of its error or the reason for its verdict

    @property
    def disagreement(self) -> str | None:
        if self.check == "no report":
            return "check did not finish"
        if "timeout" in (self.off, self.plain):
            return "plain Python did not finish"
        failed = self.check in ("fail", "flaky")
        if self.off == "fails":
            is_right = self.check == "invalid" or (self.kind == "missing_error" and self.plain == "runs")
            return None if is_right else "fails with the compiler off, but is not invalid"
        if self.check == "invalid":
            return "runs with the compiler off, but is invalid"
        if self.plain == "fails":
            return None if failed else "fails only when compiled, but check does not fail"
        if failed:
            return "runs plainly, but check fails: a silent bug or a false alarm"
        return "compiles, but has no verdict" if self.check != "pass" and self.compiles else None


class Runs:
    def __init__(self, session: Session, scratch: Path, timeout: float) -> None:
        self.session, self.scratch, self.timeout = session, scratch, timeout
        self.forks = multiprocessing.get_context("forkserver")
        self.forks.set_forkserver_preload(["outside", "plain_runs"])
        self.placing = threading.Lock()

    def python(self, script: Path, **variables: str) -> tuple[str, str]:
        """How it ended, and the end of what it printed."""
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as name:
            process = self.forks.Process(target=_run_plainly, args=(script, Path(name), variables))
            process.start()
            assert process.pid
            process.join(self.timeout)
            ending = "timeout" if process.exitcode is None else "fails" if process.exitcode else "runs"
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # its children too
            return ending, Path(name, "output").read_text(errors="replace")[-_KEPT_CHARS:]

    def check(self, script: Path) -> tuple[str, str | None, int, str]:
        """The status, the kind of failure, the number of graphs, and the reason."""
        try:
            with self.placing:
                request = self.session.places.request_for(reading.read(str(script), ()), {})
            entry = self.session.oracle.submit(replace(request, purpose=Purpose.CHECK)).result()
        except Exception as error:
            return "no report", None, 0, f"{type(error).__name__}: {error}"[-_KEPT_CHARS:]
        trial, found = entry.trial, entry.failure
        reason = trial.reason or (f"{found.exception}: {found.message}"[:_KEPT_CHARS] if found else "")
        return trial.status, trial.kind, trial.coverage.graphs if trial.coverage else 0, reason

    def row(self, script: Path) -> Row:
        start = time.monotonic()
        # Plain runs share built kernels and headers, which are keyed by their source.
        cache = str(self.scratch / "inductor")
        off, off_error = self.python(script, TORCHDYNAMO_DISABLE="1", TORCHINDUCTOR_CACHE_DIR=cache)
        plain, plain_error = self.python(script, TORCHINDUCTOR_CACHE_DIR=cache)
        status, kind, graphs, reason = self.check(script)
        said = {"check": reason}
        said |= {
            name: text for name, end, text in (("off", off, off_error), ("plain", plain, plain_error)) if end != "runs"
        }
        compiles = off == "runs" and (bool(graphs) or plain == "fails")
        return Row(script.name, off, plain, status, kind, compiles, round(time.monotonic() - start, 1), said)


def _run_plainly(script: Path, folder: Path, variables: dict[str, str]) -> None:
    import plain_runs

    plain_runs.run(script, folder, variables)


def summarise(rows: list[Row]) -> None:
    for disagreement in sorted(filter(None, {row.disagreement for row in rows})):
        print(f"\n{disagreement}:")
        for row in (each for each in rows if each.disagreement == disagreement):
            print(f"  {row.script}: off {row.off}, plain {row.plain}, check {row.check}")
            for name, text in row.said.items():
                if lines := [line for line in text.splitlines() if line.strip()]:
                    print(f"    {name}: {next((each for each in reversed(lines) if 'Error' in each), lines[-1])[:200]}")
    compiling = [row for row in rows if row.compiles]
    unjudged = sum(row.check not in ("pass", "fail", "flaky") for row in compiling)
    print(
        f"\n{len(rows)} scripts: {', '.join(f'{n} {each}' for each, n in Counter(row.check for row in rows).items())}"
    )
    disagreeing = sum(bool(row.disagreement) for row in rows)
    print(f"{disagreeing} disagree. Of {len(compiling)} that compile, {unjudged} have no verdict.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of self-contained scripts")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="scripts at once")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each plain run, and each attempt")
    parser.add_argument("--budget", type=float, default=float("inf"), help="seconds after which no script is started")
    parser.add_argument("--cpu", action="store_true", help="hide the GPU")
    parser.add_argument("--log", type=Path, help="gets a line of JSON for each script; those in it are not run again")
    options = parser.parse_args()
    if not (scripts := sorted(options.folder.resolve().glob("*.py"))):
        parser.error(f"{options.folder} holds no script")
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    rows = {row.script: row for row in (Row(**json.loads(line)) for line in logged)}
    deadline = time.monotonic() + options.budget
    os.environ.setdefault("OMP_NUM_THREADS", "2")
    os.environ |= {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}  # or no fork could use the GPU
    os.environ |= {"TORCHINDUCTOR_COMPILE_THREADS": "1"} | ({"CUDA_VISIBLE_DEVICES": ""} if options.cpu else {})
    # The server of forks finds what it is to import only there.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    settings = Settings(jobs=options.jobs, timeout=options.timeout, device="cpu" if options.cpu else "auto")
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        Session(Run("check"), settings) as session,
        ThreadPoolExecutor(options.jobs) as pool,
    ):
        runs = Runs(session, Path(scratch), options.timeout)

        def row_in_time(script: Path) -> Row | None:
            return runs.row(script) if time.monotonic() < deadline else None

        try:
            for done in as_completed([pool.submit(row_in_time, each) for each in scripts if each.name not in rows]):
                if row := done.result():
                    rows[row.script] = row
                    print(f"{row.script}: {row.check}, {row.seconds} s", file=sys.stderr, flush=True)
                    with open(options.log or os.devnull, "a") as log:
                        print(json.dumps(asdict(row)), file=log)
        finally:
            pool.shutdown(cancel_futures=True)
    summarise([rows[each.name] for each in scripts if each.name in rows])
    if unrun := sum(each.name not in rows for each in scripts):
        print(f"The budget ran out before {unrun} scripts.")
    return int(bool(unrun) or any(row.disagreement for row in rows.values()))


if __name__ == "__main__":
    sys.exit(main())
