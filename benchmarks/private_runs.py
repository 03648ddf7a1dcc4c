"""What the private view adds to a sweep: `python benchmarks/private_runs.py [script|command|crowded ...]`.

Each sweep runs with the view and without it, in turns, and the median time of each side is printed.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROUNDS = 3
# It writes before it compiles, which is the costly order: every later look at a file then goes through the view.
PROGRAM = """
import sys
import torch

width = 8
open("log.txt", "w").write("started")
result = torch.compile(lambda x: x.sin() + 1)(torch.randn(width + len(sys.argv[-1])))
torch.save(result, "result.pt")
"""
# Not --in-place, which would flatter the view: it spends time on ending each program in good order.
WITHOUT_VIEW = """
from compilecheck.cli.main import main
from compilecheck.settings import Settings, Writes

Settings.writes_of = lambda *_: Writes()
main()
"""
SWEEPS = {
    "script": ["train.py", "-p", "width=2,3,4,5,6,7,8,9"],
    "command": ["-p", "n=a,aa", "--", sys.executable, "train.py", "{n}"],
}


def timed(folder: str, how: list[str], words: list[str]) -> float:
    start = time.monotonic()
    subprocess.run([sys.executable, *how, "sweep", *words], cwd=folder, capture_output=True, check=True)
    return time.monotonic() - start


def main() -> None:
    for name in sys.argv[1:] or [*SWEEPS, "crowded"]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text(PROGRAM)
            for number in range(200_000 if name == "crowded" else 0):
                Path(folder, f"sample{number}").touch()
            words = SWEEPS.get(name, SWEEPS["script"])
            sides = (["-m", "compilecheck"], ["-c", WITHOUT_VIEW])
            rounds = [[timed(folder, how, words) for how in sides] for _ in range(ROUNDS)]
        private, bare = map(statistics.median, zip(*rounds))
        print(f"{name}: {private:.1f} s private, {bare:.1f} s without the view ({private / bare - 1:+.1%})")


if __name__ == "__main__":
    main()
