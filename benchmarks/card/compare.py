"""Runs the same programs on a real GPU and on the simulated one, and compares their verdicts and values.

Each side's results are saved in the folder, so that the sides can also be run one at a time, or on two machines.
"""

import argparse
import runpy
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import torch

from compilecheck import machine
from compilecheck.diagnose.session import Session
from compilecheck.report.build import Run
from compilecheck.report.model import Trial
from compilecheck.settings import Settings
from compilecheck.targets import reading

HERE = Path(__file__).resolve().parent
TESTS = HERE.parents[1] / "tests"
SIDES: dict[str, dict[str, Any]] = {
    "real": {"device": "cuda"},
    "simulated": {"gpu_profile": "h100"},
    "compile-only": {"gpu_profile": "h100", "compile_only": True},
}
GROUPS = ("cases", "samples", "models")
SAMPLES = 360  # asked for; operators that cannot be called as `torch.NAME` drop out
# The two sides may differ by this share of a result's largest element.
CLOSE = {torch.float64: 1e-9, torch.float32: 2e-3, torch.complex64: 2e-3, torch.float16: 5e-3, torch.bfloat16: 3e-2}


def programs(group: str, folder: Path, values: Path) -> Iterator[tuple[str, Path, tuple[str, ...], dict[str, Any]]]:
    """Each one's name, script, arguments and parameters."""
    if group == "cases":
        yield from ((path.stem, path, (), {}) for path in sorted((TESTS / "cases" / "cuda").glob("*.py")))
    elif group == "models":
        yield "resnet_tf32", TESTS / "cases" / "programs" / "resnet_tf32.py", (), {}
        for name in runpy.run_path(str(TESTS / "models" / "suite.py"))["PROGRAMS"]:
            yield name, TESTS / "models" / "program.py", ("cuda",), {"name": name}
    else:
        samples = folder / "samples"
        if not samples.exists():
            samples.mkdir()
            subprocess.run([sys.executable, HERE / "make_samples.py", samples, str(SAMPLES)], check=True)
        for path in sorted(samples.iterdir()):
            yield path.name, HERE / "run_sample.py", (str(samples), str(values)), {"sample": path.name}


def run_side(side: str, groups: list[str], folder: Path, jobs: int | None) -> None:
    values = folder / side / "values"
    values.mkdir(parents=True, exist_ok=True)
    with Session(Run("sweep"), Settings(**SIDES[side], jobs=jobs, timeout=1200, writable=[str(values)])) as session:
        waiting = {}
        for group in groups:
            (folder / side / group).mkdir(exist_ok=True)
            for name, script, args, params in programs(group, folder, values):
                if not (saved := folder / side / group / f"{name}.json").exists():
                    waiting[
                        session.oracle.submit(session.places.request_for(reading.read(str(script), args), params))
                    ] = saved
        for done in as_completed(waiting):
            waiting[done].write_text(done.result().trial.model_dump_json())


def trials(folder: Path) -> dict[str, Trial]:
    return {path.stem: Trial.model_validate_json(path.read_bytes()) for path in sorted(folder.glob("*.json"))}


def close(real: torch.Tensor, simulated: torch.Tensor) -> bool:
    if (real.shape, real.dtype) != (simulated.shape, simulated.dtype):
        return False
    real, simulated = real.to_dense(), simulated.to_dense()
    if real.dtype not in CLOSE or not real.numel():
        return torch.equal(real, simulated)
    largest = float(real.abs().nan_to_num(0, 0, 0).max())
    return torch.allclose(real, simulated, rtol=0, atol=CLOSE[real.dtype] * max(largest, 1e-3), equal_nan=True)


def label(trial: Trial | None) -> str:
    if trial is None:
        return "not run"
    return "compile-only" if trial.status == "pass" and trial.compile_only else trial.status


def report(group: str, folder: Path) -> int:
    """Prints one group's agreement, and returns the number of false alarms."""
    real, simulated, compiled = (trials(folder / side / group) for side in SIDES)
    pairs, same_values, false_alarms = Counter[str](), Counter[bool](), 0
    for name, trial in simulated.items():
        card = real.get(name)
        pairs[f"real {label(card)}, simulated {label(trial)}"] += 1
        false_alarms += bool(
            card and card.status == "pass" and trial.failed and "out-of-bounds" not in str(trial.reason)
        )
        if (card and (label(card), card.signature) != (label(trial), trial.signature)) or trial.failed:
            print(f"  {name}: real {label(card)} {card and card.reason or ''}")
            print(f"    simulated {label(trial)} {trial.reason or ''} {' '.join(trial.warnings)}")
        files = [folder / side / "values" / name for side in ("real", "simulated")]
        if trial.simulated and all(file.exists() for file in files):
            theirs, ours = (torch.load(file, map_location="cpu") for file in files)
            same_values[agree := len(theirs) == len(ours) and all(map(close, theirs, ours))] += 1
            if not agree:
                print(f"  {name}: the values differ")
    print(f"{group}: " + "; ".join(f"{number} {pair}" for pair, number in pairs.most_common()))
    if same_values:
        print(f"{group}: the values agree in {same_values[True]} of {same_values.total()}")
    if ratios := sorted(each.seconds / compiled[name].seconds for name, each in simulated.items() if name in compiled):
        print(f"{group}: time over compile-only, median {ratios[len(ratios) // 2]:.2f}, largest {ratios[-1]:.2f}")
    return false_alarms


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=list(SIDES), help="none, to only report")
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--jobs", type=int)
    given = parser.parse_args()
    if "real" in given.sides and not machine.gpus():
        parser.error("the real side needs a GPU")
    for side in given.sides:
        run_side(side, given.groups, given.folder.resolve(), given.jobs)
    false_alarms = sum(report(group, given.folder) for group in given.groups)
    print(f"{false_alarms} programs fail in simulation and are right on the card")
    return bool(false_alarms)


if __name__ == "__main__":
    sys.exit(main())
