"""Checks the suite of real models. Every healthy program must pass; with --planted, prints the share caught."""

import argparse
import sys
from pathlib import Path

from suite import PROGRAMS

import compilecheck

HERE = Path(__file__).parent
RESNET = HERE.parent / "cases" / "programs" / "resnet_tf32.py"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the programs to run; all of them by default")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--planted", action="store_true")
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--budget", type=float)
    given = parser.parse_args()
    options = {"device": given.device, "jobs": given.jobs, "budget": given.budget, "timeout": 1200}

    grid = {"name": given.names or PROGRAMS, "planted": given.planted}
    reports = [compilecheck.sweep(HERE / "program.py", grid, args=[given.device], **options)]
    if not (given.names or given.planted):
        reports.append(compilecheck.check(RESNET, **options))
    trials = [trial for report in reports for trial in report.trials]
    for trial in trials:
        name, covered = trial.params.get("name", Path(trial.target).stem), trial.coverage
        print(
            f"{name:36} {trial.status:12} {trial.seconds:4.0f} s  {covered.compared} of {covered.calls} calls compared"
        )
        for line in filter(None, [trial.reason, *trial.warnings, *covered.uncompared]):
            print(f"    {line}")
    for failure in (each for report in reports for each in report.failures if each.traceback):
        print(failure.traceback)

    complete = all(report.complete for report in reports)
    if given.planted:
        print(f"{sum(trial.kind == 'mismatch' for trial in trials)} of {len(trials)} planted errors were caught")
        return not complete
    passed = sum(trial.status == "pass" for trial in trials)
    print(f"{passed} of {len(trials)} healthy programs pass")
    return not complete or passed < len(trials)


if __name__ == "__main__":
    sys.exit(main())
