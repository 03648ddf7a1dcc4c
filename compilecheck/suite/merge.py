"""Opens saved runs, and joins several into one report, such as the shards of a sweep."""

from collections.abc import Sequence
from pathlib import Path

from compilecheck import exits
from compilecheck.errors import UsageError
from compilecheck.report.exit_code import exit_code
from compilecheck.report.ledger import may_be_one
from compilecheck.report.model import Report
from compilecheck.report.result import Conclusion, of_trials
from compilecheck.running import trial_log


def load(paths: Sequence[Path]) -> tuple[Report, Conclusion]:
    """The joined report, and whether it holds a failure. With a shard missing, that is unknown."""
    reports = [trial_log.as_report(path) for path in paths]
    sharded = [report for report in reports if report.shard]
    if len({(report.grid_id, report.shard and report.shard[1]) for report in sharded}) > 1:
        raise UsageError("These shards come from different sweeps: their targets, grids or shard counts differ.")
    numbers = [report.shard[0] for report in sharded if report.shard]
    if len(set(numbers)) < len(numbers):
        raise UsageError("One shard was given twice. Give each shard's report once.")
    finished = {number for number, report in zip(numbers, sharded) if report.complete}
    merged = reports[0]
    merged.exit_code = _joint_exit_code(reports)
    for report in reports[1:]:
        _add(merged, report)
    conclusion: Conclusion = "found" if merged.failures else "nothing"
    if not (sharded and sharded[0].shard):
        return merged, conclusion
    total = sharded[0].shard[1]
    missing = [str(number) for number in range(1, total + 1) if number not in finished]
    merged.shard, merged.complete = None, merged.complete and not missing
    merged.exit_code = exit_code(merged.action, of_trials(merged.trials), merged.complete)
    merged.trials.sort(key=lambda trial: [value if type(value) is int else 0 for value in trial.params.values()])
    if missing:
        merged.notes.append(f"Incomplete: shard {', '.join(missing)} of {total} is missing or did not finish.")
    return merged, "unknown" if missing else conclusion


def _joint_exit_code(reports: Sequence[Report]) -> int | None:
    """What one run found stands. That nothing was found takes all of them."""
    codes = {report.exit_code for report in reports}
    if len(codes) == 1:
        return codes.pop()
    found = exit_code(reports[0].action, "found", complete=True)
    return found if found in codes else exits.NO_VERDICT


def _add(merged: Report, report: Report) -> None:
    for failure in report.failures:
        same = (each for each in merged.failures if each.id == failure.id)
        if known := next((each for each in same if may_be_one(each.identity, failure.identity)), None):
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
    merged.complete &= report.complete
    merged.seconds += report.seconds
