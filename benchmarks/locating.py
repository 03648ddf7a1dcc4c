"""What `check` and `triage` cost on a program with a wrong gradient, against one plain run of it."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import baselines

TESTS = Path(__file__).parents[1] / "tests"
# The folder of each program, and the arguments of `python` that run it.
PROGRAMS = {
    "trainer": (TESTS / "cases" / "programs" / "trainer", ["-m", "proj.train", "--config", "wrong_gradient.yaml"]),
    "transformer": (TESTS / "planted", ["model.py", "avg_pool_ceil_mode_wrong_grad", "transformers", "12"]),
}


def measure(folder: Path, name: str) -> None:
    source, arguments = PROGRAMS[name]
    plain = baselines.Plain(shutil.copytree(source, folder / name))
    assert plain.passes(baselines.byte_min(3))  # builds the precompiled header
    start = time.monotonic()
    assert plain.run(*arguments).returncode == 0
    once = time.monotonic() - start
    for action in ("check", "triage"):
        start = time.monotonic()
        command = [sys.executable, "-m", "compilecheck", action, "--json", "-", "--", sys.executable, *arguments]
        report = json.loads(subprocess.run(command, cwd=plain.folder, capture_output=True, text=True).stdout)
        seconds, place = time.monotonic() - start, report["failures"][0]["location"]
        answer = f"{report['reduction']['lines']} lines" if report["reduction"] else place["module"]
        print(
            f"{name} {action}: {seconds / once:.1f} plain runs ({seconds:.0f} s against {once:.0f}; {answer})",
            flush=True,
        )
