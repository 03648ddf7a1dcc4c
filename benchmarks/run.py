"""Runs compilecheck and its baselines side by side: `python benchmarks/run.py [NAME...]`."""

import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import baselines
import controller
import locating
import logs
import samples

from compilecheck import folders, machine

ARGMAX = Path(__file__).parents[1] / "tests" / "cases" / "cpu" / "argmax_in_larger_graph.py"
SIZES = [100 * n + 1 for n in range(1, 25)]


class Race(NamedTuple):
    warm_up: str  # a script that warms the baseline's bytecode and header
    baseline: Callable[[], str]
    own: Callable[[], str]


def ours(folder: Path, *words: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "compilecheck", *words, "--json", "-"]
    return json.loads(subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout)


def bisected(folder: Path, target: str) -> tuple[dict[str, Any], float]:
    """The report, and the seconds until its boundary was on the screen."""
    command = [sys.executable, "-m", "compilecheck", "bisect", target, "--dim", "1:65536", "--json", "-"]
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as saved:
        with subprocess.Popen(command, cwd=folder, stdout=saved, stderr=subprocess.PIPE, text=True) as process:
            lines = [(time.monotonic() - start, line) for line in process.stderr or ()]
        saved.seek(0)
        report = json.load(saved)
    edge = "{param}={passing} passes, {param}={failing} fails".format(**report["boundaries"][0])
    return report, next(seconds for seconds, line in lines if edge in line)


def timed(work: Callable[[], str]) -> tuple[float, str]:
    start = time.monotonic()
    answer = work()
    return time.monotonic() - start, answer


def main(folder: Path, names: list[str]) -> None:
    plain, jobs = baselines.Plain(folder), machine.default_jobs()

    shown_after: dict[str, list[float]] = {"bisect": [], "gpu": []}

    def boundary(name: str, target: str) -> str:
        report, seconds = bisected(folder, target)
        shown_after[name].append(seconds)
        found, sizes = report["boundaries"][0], len(report["searches"][0]["seen"])
        return f"{found['passing']} / {found['failing']}{', with the cause' if found['cause'] else ''}, {sizes} sizes"

    def sweeps(target: str, script: Callable[..., str], **axes: Sequence[Any]) -> Race:
        options = [word for name, values in axes.items() for word in ("-p", f"{name}={','.join(map(str, values))}")]
        options.append("--compile-only")  # under a profile, the baseline runs no kernel either
        scripts = [script(**dict(zip(axes, point))) for point in itertools.product(*axes.values())]

        def own() -> str:
            return f"{sum(each['status'] == 'pass' for each in ours(folder, 'sweep', target, *options)['trials'])} pass"

        return Race(scripts[0], lambda: plain.sweep(scripts, jobs), own)

    def second_check() -> str:
        Path(folder, "small.py").write_text(baselines.byte_min(3))
        return ours(folder, "check", "small.py")["trials"][0]["status"]

    races = {
        "check": Race(baselines.byte_min(3), lambda: plain.sweep([baselines.byte_min(3)], 1), second_check),
        "bisect": Race(
            baselines.scan(3),
            lambda: plain.binary_search(lambda n: baselines.scan(n, cubins=False), 1, 65536),
            lambda: boundary("bisect", "cumprod"),
        ),
        "sweep-profile": sweeps(
            "cumprod",
            baselines.scan,
            dim=[1024, 8192, 8193],
            dtype=["float32", "float64"],
            op=["cumprod", "cumsum"],
            direction=["forward", "backward"],
        ),
        "sweep-backward": sweeps(
            "cumprod", baselines.scan, dim=SIZES, dtype=["float32"], op=["cumprod"], direction=["backward"]
        ),
        "sweep-cpu": sweeps(
            "byte_min", lambda length, dtype: baselines.byte_min(length), length=SIZES, dtype=["int32"]
        ),
        "stage": Race(
            baselines.byte_min(3),
            lambda: plain.compiler_bisector(ARGMAX),
            lambda: str(ours(folder, "bisect", str(ARGMAX), "--stage")["ablation"]["culprit"]),
        ),
        "reduce": Race(
            baselines.byte_min(3),
            lambda: plain.minifier(ARGMAX),
            lambda: "{lines} lines, {operators} operators".format(**ours(folder, "reduce", str(ARGMAX))["reduction"]),
        ),
        "gpu": Race(
            baselines.scan_reduce(3),
            lambda: plain.binary_search(baselines.scan_reduce, 1, 65536),
            lambda: boundary("gpu", "scan_reduce"),
        ),
    }
    fitting = ["gpu"] if machine.gpus() else [each for each in races if each != "gpu"]
    for name in names or ["logs", "controller", "ops", *fitting, *locating.PROGRAMS]:
        if name in locating.PROGRAMS:
            locating.measure(folder, name)
            continue
        if name == "logs":
            for size in (10, 100, 1000):
                print("logs: {} MB in {:.1f} s, peak {} MB".format(size, *logs.seconds_and_megabytes(size)))
            continue
        if name == "controller":
            for trials in (1000, 10_000):
                print(f"controller: {trials:,} trials, {controller.milliseconds_per_trial(folder, trials):.2f} ms each")
            print(f"controller: peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")
            continue
        if name == "ops":
            assert plain.passes(baselines.byte_min(3))
            started, trials = time.monotonic(), ours(folder, "sweep", "ops")["trials"]
            fast = 60 * len(trials) / (time.monotonic() - started)
            slow = samples.plain_per_minute(plain, [each["params"] for each in trials[::10]], jobs)
            print(f"ops: {fast / slow:.1f}x  ours {fast:.0f} samples a minute, baseline {slow:.1f}", flush=True)
            continue
        race = races[name]
        assert plain.passes(race.warm_up)
        # Ours runs three times, around the baseline: the first may be cold, and shared machines drift.
        first, (slow, their_answer), *rest = (timed(work) for work in (race.own, race.baseline, race.own, race.own))
        runs = [first, *rest]
        fast, answer = sorted(runs)[1]
        print(
            f"{name}: {slow / fast:.1f}x  ours {fast:.1f} s ({answer}; median of "
            f"{', '.join(f'{seconds:.1f}' for seconds, _ in runs)}), baseline {slow:.1f} s ({their_answer})",
            flush=True,
        )
        if name in shown_after:
            shown = statistics.median(shown_after[name])
            print(f"{name}, until the boundary is shown: {slow / shown:.1f}x  ours {shown:.1f} s", flush=True)


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # both sides get warm bytecode
    os.environ["PYTHONPYCACHEPREFIX"] = str(folders.cache() / "bytecode")
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
