"""Holds the location of every bug in tests/cases against its right line, in bfloat16 too.

`python benchmarks/lines.py [cpu|cuda] [--jobs N] [--only PATTERN]` fails unless at least 90% of the bugs that show get
the right line, and none gets a wrong one.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from pathlib import Path

from compilecheck import toml
from compilecheck.diagnose.session import Session
from compilecheck.render import location
from compilecheck.report.build import Run
from compilecheck.running.oracle import Oracle
from compilecheck.running.request import Request, Verdict
from compilecheck.settings import Settings
from compilecheck.targets import reading

CASES = Path(__file__).resolve().parents[1] / "tests" / "cases"
PROJECT = CASES / "programs" / "trainer"  # the commands run there
IN_BFLOAT16 = "import torch; torch.set_default_dtype(torch.bfloat16)\n"  # on one line, so that no other moves


@dataclass(frozen=True)
class Case:
    """An entry of right_lines.toml, which says what the fields mean."""

    name: str
    lines: Sequence[str]
    module: str | None = None
    floats: bool = False
    args: str = ""
    command: str = ""
    earlier: Sequence[str] = ()
    in_bfloat16: bool = False

    @property
    def path(self) -> Path:
        return CASES / f"{self.name.split()[0]}.py"

    @property
    def label(self) -> str:
        return f"{self.name} in bfloat16" if self.in_bfloat16 else self.name


def cases_for(device: str) -> Iterator[Case]:
    for name, fields in toml.read(CASES / "right_lines.toml")[device].items():
        yield (case := Case(name, **fields))
        if case.floats:
            yield replace(case, in_bfloat16=True)


def request_for(session: Session, case: Case, folder: Path) -> Request:
    if case.command:
        name, words = reading.after_dashes([sys.executable, *(each.format(case.path) for each in case.command.split())])
        return session.open(name, {}, words)
    text, script = case.path.read_text(), Path(tempfile.mkdtemp(dir=folder), case.path.name)
    if case.earlier:
        present, earlier = case.earlier
        script.write_text(text.replace(present, earlier))
        subprocess.run([sys.executable, script], capture_output=True, check=True, timeout=600)
    script.write_text(text.replace("import torch\n", IN_BFLOAT16, 1) if case.in_bfloat16 else text)
    request = session.places.request_for(reading.read(str(script), tuple(case.args.split())), {})
    settings = replace(request.place.settings, warm_cache=bool(case.earlier))
    return replace(request, place=replace(request.place, settings=settings))


def ask(session: Session, request: Request) -> Verdict:
    """An oracle searches for each error once, and so every case has its own."""
    with contextlib.closing(Oracle(session.runner)) as oracle:
        return oracle.ask(request)


def judge(case: Case, verdict: Verdict) -> tuple[str, str]:
    if verdict.failure is None:
        result = "absent" if verdict.trial.status in ("pass", "invalid") else "unlocated"
        return result, f"{verdict.trial.status} {verdict.trial.reason or ''}"
    found = verdict.failure.location
    if found is None or found.line is None:
        return "unlocated", f"{verdict.failure.exception}: {verdict.failure.message[:200]} ({found and found.note})"
    is_right = any(each in (found.source or "") for each in case.lines) and case.module in (None, found.module_class)
    said = f"{verdict.failure.exception} from {location.culprit(found) or 'no operator'} at `{found.source}`"
    return "right" if is_right else "wrong", said


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("device", nargs="?", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", default="", help="a regular expression for the names of the cases")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--timeout", type=float, help="seconds for each run of a case")
    options = parser.parse_args()
    cases = [case for case in cases_for(options.device) if re.search(options.only, case.label)]
    results: Counter[str] = Counter()
    settings = Settings(device=options.device, jobs=options.jobs, timeout=options.timeout)
    os.chdir(PROJECT)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor", "GLOO_SOCKET_IFNAME": "lo"}
        with Session(Run("check"), settings) as session, ThreadPoolExecutor(session.runner.jobs) as pool:
            asked = {pool.submit(ask, session, request_for(session, case, Path(folder))): case for case in cases}
            for future in as_completed(asked):
                result, said = judge(asked[future], future.result())
                results[result] += 1
                print(f"{result:9} {asked[future].label}: {said}", flush=True)
    shown = results.total() - results["absent"]
    print(f"{results['right']} of {shown} bugs that show get the right line, and {results['wrong']} a wrong one")
    return int(bool(results["wrong"]) or not shown or results["right"] < 0.9 * shown)


if __name__ == "__main__":
    sys.exit(main())
