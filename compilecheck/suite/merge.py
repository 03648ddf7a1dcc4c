"""Opens saved runs, and joins several into one report, such as the shards of a sweep."""

from collections.abc import Sequence
from pathlib import Path

from compilecheck.diagnose.sweep import verdict_code
from compilecheck.errors import UsageError
from compilecheck.exits import NO_VERDICT, PASSED
from compilecheck.report.model import Report
from compilecheck.running import trial_log


def _open(path: Path) -> Report:
    return trial_log.as_report(path) if path.name.endswith(".jsonl") else Report.load(path)


def load(paths: Sequence[Path]) -> tuple[Report, bool]:
    """The joined report, and whether it is whole."""
    reports = [_open(path) for path in paths]
    sharded = [report for report in reports if report.shard]
    if len({(report.grid_id, report.shard and report.shard[1]) for report in sharded}) > 1:
        raise UsageError("These shards come from different sweeps: their targets, grids or shard counts differ.")
    numbers = [report.shard[0] for report in sharded if report.shard]
    if len(set(numbers)) < len(numbers):
        raise UsageError("One shard was given twice. Give each shard's report once.")
    merged = reports[0]
    for report in reports[1:]:
        _add(merged, report)
    if not (sharded and sharded[0].shard):
        return merged, True
    total = sharded[0].shard[1]
    finished = {
        number for number, report in zip(numbers, sharded) if report.exit_code is not None and not report.interrupted
    }
    missing = [str(number) for number in range(1, total + 1) if number not in finished]
    merged.shard, merged.exit_code = None, verdict_code(merged.trials) or (NO_VERDICT if missing else PASSED)
    merged.trials.sort(key=lambda trial: [value if type(value) is int else 0 for value in trial.params.values()])
    if missing:
        merged.notes.append(f"Incomplete: shard {', '.join(missing)} of {total} is missing or did not finish.")
    return merged, not missing


def _add(merged: Report, report: Report) -> None:
    for failure in report.failures:
        if known := merged.failure(failure.id):
            known.count += failure.count
        else:
            merged.failures.append(failure)
    merged.trials += report.trials
    for name, values in report:
        if isinstance(values, list) and name not in ("trials", "failures"):
            own = getattr(merged, name)
            own += [value for value in values if value not in own]
    merged.ablation = merged.ablation if merged.ablation.outcomes else report.ablation
    merged.reduction = merged.reduction or report.reduction
    merged.target = merged.target if merged.target == report.target else None
    merged.seconds += report.seconds
