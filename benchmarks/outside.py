"""Holds `check` against plain Python on a folder of scripts: `python benchmarks/outside.py FOLDER`.

Each script runs three times, each time as a copy in an empty folder: with the compiler off, as it is, and under
`check`. The first two say which verdict to expect. They run the script unguarded, so read it first.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
_ATTEMPTS = 4  # `check` may take as long as this many plain runs, since it runs a failure again
_KEPT_CHARS = 1500


@dataclass
class Row:
    script: str
    off: str  # "runs", "fails" or "timeout"
    plain: str
    check: str  # the trial's status, or "timeout" or "no report"
    kind: str | None
    compiles: bool
    seconds: float
    said: dict[str, str]  # for each run, the end of its error or the reason for its verdict

    @property
    def disagreement(self) -> str | None:
        if self.check in ("timeout", "no report"):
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
    def __init__(self, scratch: Path, timeout: float, on_gpu: bool) -> None:
        self.scratch, self.timeout, self.on_gpu = scratch, timeout, on_gpu

    def python(self, script: Path, words: list[str], timeout: float, **variables: str) -> tuple[str, str, str]:
        """How it ended, what it printed, and the end of its errors."""
        environment = os.environ | variables | ({} if self.on_gpu else {"CUDA_VISIBLE_DEVICES": ""})
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as name:
            folder, out, err = (Path(name, each) for each in ("work", "out", "err"))
            folder.mkdir()
            shutil.copy(script, folder)
            with out.open("w") as stdout, err.open("w") as stderr:
                process = subprocess.Popen(
                    [sys.executable, *words, script.name],
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=stdout,
                    stderr=stderr,
                    start_new_session=True,
                )
            try:
                ending = "fails" if process.wait(timeout) else "runs"
            except subprocess.TimeoutExpired:
                ending = "timeout"
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # its children too
                process.wait()
            return ending, out.read_text(errors="replace"), err.read_text(errors="replace")[-_KEPT_CHARS:]

    def row(self, script: Path) -> Row:
        start = time.monotonic()
        # Plain runs share built kernels, which are keyed by their source, but no compiled graph.
        variables = {
            "TORCHINDUCTOR_CACHE_DIR": str(self.scratch / "inductor"),
            "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",
            "TORCHINDUCTOR_AUTOGRAD_CACHE": "0",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
        }
        off, _, off_error = self.python(script, [], self.timeout, TORCHDYNAMO_DISABLE="1", **variables)
        plain, _, plain_error = self.python(script, [], self.timeout, **variables)
        words = ["-m", "compilecheck", "check", "--json", "-", "--jobs", "1", "--timeout", str(self.timeout)]
        words += [] if self.on_gpu else ["--device", "cpu"]
        path = os.pathsep.join(filter(None, [str(PROJECT), os.environ.get("PYTHONPATH")]))
        ending, printed, error = self.python(script, words, _ATTEMPTS * self.timeout, PYTHONPATH=path)
        try:
            trial = json.loads(printed)["trials"][0]
        except (ValueError, LookupError):
            trial = {"status": "timeout" if ending == "timeout" else "no report", "reason": error}
        said = {"check": trial.get("reason") or ""}
        said |= {
            name: text for name, end, text in (("off", off, off_error), ("plain", plain, plain_error)) if end != "runs"
        }
        coverage = trial.get("coverage")
        compiles = off == "runs" and (not coverage or bool(coverage["graphs"]) or plain == "fails")
        seconds = round(time.monotonic() - start, 1)
        return Row(script.name, off, plain, trial["status"], trial.get("kind"), compiles, seconds, said)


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
    if not (scripts := sorted(options.folder.glob("*.py"))):
        parser.error(f"{options.folder} holds no script")
    logged = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    rows = {row.script: row for row in (Row(**json.loads(line)) for line in logged)}
    deadline = time.monotonic() + options.budget
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ThreadPoolExecutor(options.jobs) as pool:
        # Without bytecode, each import of torch takes several times as long.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.setdefault("PYTHONPYCACHEPREFIX", f"{scratch}/bytecode")
        os.environ.setdefault("OMP_NUM_THREADS", "2")
        probe = [sys.executable, "-c", "import torch._inductor.compile_fx; print(torch.cuda.is_available())"]
        has_gpu = subprocess.run(probe, capture_output=True, text=True, timeout=600, check=True).stdout.split()[-1]
        runs = Runs(Path(scratch), options.timeout, has_gpu == "True" and not options.cpu)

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
