"""Plants each Inductor bug in a real model, and holds its location against the truth.

`python benchmarks/planted.py [cpu|cuda] [--jobs N] [BUG...]` fails unless at least 90% of the bugs that show get the
right module and line, and none gets a wrong one.
"""

import argparse
import re
import sys
from collections import Counter
from concurrent.futures import as_completed
from dataclasses import replace
from pathlib import Path

from compilecheck.diagnose.session import Session
from compilecheck.protocol.jobs import StandIn
from compilecheck.render import location
from compilecheck.report.build import Run
from compilecheck.running.request import Chased, Verdict
from compilecheck.settings import Settings
from compilecheck.targets import reading

FOLDER = Path(__file__).parents[1] / "tests" / "planted"
MODULES = {"transformers": "encoder.layer.1.intermediate.1", "timm": "blocks.1.mlp.1"}


def judge(verdict: Verdict, host: str) -> tuple[str, str]:
    if verdict.failure is None:
        return "absent", f"{verdict.trial.status} {verdict.trial.reason or ''}"
    found = verdict.failure.location
    if found is None or not (found.module or found.line):
        return "unlocated", f"{verdict.failure.exception}: {found and found.note}"
    said = f"{verdict.failure.exception} from {location.culprit(found)} in {location.place(found)}"
    if found.line is None:  # only a module that holds the whole group
        return "unlocated" if MODULES[host].startswith(found.module or "") else "wrong", said
    right_line = (found.source or "").endswith("# fault")
    return "right" if right_line and found.module == MODULES[host] else "wrong", said


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("device", nargs="?", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("bugs", nargs="*")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_intermixed_args()
    names = re.findall(rf"@bug\({options.device.upper()}.*\ndef (\w+)", (FOLDER / "bugs.py").read_text())
    results: Counter[str] = Counter()
    with Session(Run("check"), Settings(device=options.device, jobs=options.jobs, in_place=True)) as session:
        asked = {}
        for name in options.bugs or names:
            host = list(MODULES)[names.index(name) % 2]
            target = replace(reading.read(str(FOLDER / "model.py"), (name, host)), names_cuda=False)
            request = replace(session.places.request_for(target, {}), chased=Chased(stand_in=StandIn(name, None)))
            asked[session.oracle.submit(request)] = name, host
        for future in as_completed(asked):
            name, host = asked[future]
            result, said = judge(future.result(), host)
            results[result] += 1
            print(f"{result:9} {name} in {host}: {said}", flush=True)
    shown = results.total() - results["absent"]
    print(f"{results['right']} of {shown} bugs that show are located, and {results['wrong']} wrongly")
    return int(bool(results["wrong"]) or not shown or results["right"] < 0.9 * shown)


if __name__ == "__main__":
    sys.exit(main())
