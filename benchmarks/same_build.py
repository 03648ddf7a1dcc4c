"""Holds the installed torch against itself, again and again. Any difference in time or memory is a false alarm.

    python benchmarks/same_build.py 20 SCRIPT [ARGS]

Each side is compiled once. Every repeat starts both in new processes, as `check --torch A,A` does after its verdicts.
"""

import contextlib
import sys
from collections import Counter

from compilecheck.diagnose import side_by_side
from compilecheck.diagnose.session import Session
from compilecheck.report.build import Run
from compilecheck.settings import Settings


def main(repeats: int, script: str, args: list[str]) -> int:
    found: Counter[tuple[str, str | None]] = Counter()
    with Session(Run("check"), Settings(jobs=1)) as session, contextlib.ExitStack() as stack:
        request = session.open(script, {}, args)
        columns = [side_by_side.start(session, request, stack) for _ in range(2)]
        for _ in range(repeats):
            side_by_side.compare(session, columns)
            build = columns[1].build
            found["results", build.results] += 1
            for call in build.calls:
                found.update([("time", call.time), ("memory", call.memory)])
                print(call.function, call.time, call.ratio, call.peak_bytes, flush=True)
        print(*session.run.notes, dict(found), sep="\n")
    return int(any(said in ("more", "less", "differ", None) for _, said in found))


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
