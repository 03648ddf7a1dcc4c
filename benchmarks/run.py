"""Runs compilecheck and its baselines side by side: `python benchmarks/run.py [NAME...]`."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import baselines
import controller
import logs

from compilecheck.execution import folders, machine

ARGMAX = Path(__file__).parents[1] / "tests" / "cases" / "cpu" / "argmax_in_larger_graph.py"
SIZES = [100 * n + 1 for n in range(1, 25)]


def ours(folder: Path, *words: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "compilecheck", *words, "--json", "-"]
    return json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout)


def timed(work: Callable[[], str]) -> tuple[float, str]:
    start = time.monotonic()
    answer = work()
    return time.monotonic() - start, answer


def main(folder: Path, names: list[str]) -> None:
    plain, jobs, grid = baselines.Plain(folder), machine.default_jobs(), ",".join(map(str, SIZES))

    def boundary(target: str) -> str:
        found = ours(folder, "bisect", target, "--dim", "1:65536")["boundaries"][0]
        return f"{found['passing']} / {found['failing']}{', with the cause' * bool(found['cause'])}"

    def passes(*words: str) -> str:
        return f"{sum(trial['status'] == 'pass' for trial in ours(folder, 'sweep', *words)['trials'])} pass"

    # For each: a run that warms the baseline's bytecode and header, the baseline, and ours.
    races: dict[str, tuple[str, Callable[[], str], Callable[[], str]]] = {
        "bisect": (
            baselines.CUMPROD,
            lambda: plain.binary_search(baselines.CUMPROD, 1, 65536),
            lambda: boundary("cumprod"),
        ),
        "sweep-profile": (
            baselines.CUMPROD_TO_CUBINS,
            lambda: plain.sweep(baselines.CUMPROD_TO_CUBINS, SIZES, jobs),
            lambda: passes(
                "cumprod", "-p", f"dim={grid}", "-p", "dtype=float32", "-p", "op=cumprod", "-p", "direction=backward"
            ),
        ),
        "sweep-cpu": (
            baselines.BYTE_MIN,
            lambda: plain.sweep(baselines.BYTE_MIN, SIZES, jobs),
            lambda: passes("byte_min", "-p", f"length={grid}", "-p", "dtype=int32"),
        ),
        "stage": (
            baselines.BYTE_MIN,
            lambda: plain.compiler_bisector(ARGMAX),
            lambda: str(ours(folder, "bisect", str(ARGMAX), "--stage")["ablation"]["culprit"]),
        ),
        "reduce": (
            baselines.BYTE_MIN,
            lambda: plain.minifier(ARGMAX),
            lambda: "{lines} lines, {operators} operators".format(**ours(folder, "reduce", str(ARGMAX))["reduction"]),
        ),
        "gpu": (
            baselines.SCAN_REDUCE,
            lambda: plain.binary_search(baselines.SCAN_REDUCE, 1, 65536),
            lambda: boundary("scan_reduce"),
        ),
    }
    fitting = ["gpu"] if machine.gpus() else [each for each in races if each != "gpu"]
    for name in names or ["logs", "controller", *fitting]:
        if name == "logs":
            for size in (10, 100, 1000):
                print("logs: {} MB in {:.1f} s, peak {} MB".format(size, *logs.seconds_and_megabytes(size)))
            continue
        if name == "controller":
            for trials in (1000, 10_000):
                print(f"controller: {trials:,} trials, {controller.milliseconds_per_trial(folder, trials):.2f} ms each")
            print(f"controller: peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")
            continue
        warm_up, baseline, own = races[name]
        plain.passes(warm_up, 3)
        ours(
            folder,
            "check",
            "byte_min" if warm_up is baselines.BYTE_MIN else "scan_reduce",
            "-p",
            "length=3" if warm_up is baselines.BYTE_MIN else "dim=3",
        )
        (fast, answer), (slow, their_answer) = timed(own), timed(baseline)
        print(
            f"{name}: {slow / fast:.1f}x  ours {fast:.1f} s ({answer}), baseline {slow:.1f} s ({their_answer})",
            flush=True,
        )


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # both sides get warm bytecode
    os.environ["PYTHONPYCACHEPREFIX"] = str(folders.cache() / "bytecode")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
