"""Lays a report out as blocks: the answer first, then the failures, then what limits it."""

from collections import Counter
from collections.abc import Iterator

from compilecheck.exits import FOUND, NO_VERDICT, NOTHING_TO_EXPLAIN
from compilecheck.render import builds, location, phrases, posted, verdict
from compilecheck.render.document import Block, Code, Labelled, Table, Text, facts
from compilecheck.render.findings import findings
from compilecheck.render.grid import grid
from compilecheck.render.performance import counts, performance
from compilecheck.render.sightings import sightings
from compilecheck.report.model import Failure, KnownIssue, Report, Trial

COMPILE_ONLY = "Compile-only: the CUDA kernels were compiled but not run, so their values were not compared."
_PARTLY_COMPILE_ONLY = (
    "Compile-only in some trials: their CUDA kernels were compiled but not run, so their values were not compared."
)
SIMULATED = (
    "Simulated: the CUDA kernels ran on the CPU, not on a real GPU. That cannot show races, a card's own arithmetic, "
    "cuDNN and cuBLAS or their strides, what autotuning would choose, or faults of Inductor's CUDA graphs."
)
_ABOUT_ONE_TARGET = ("check", "sweep", "bisect", "reduce", "triage")
INCOMPLETE = "Incomplete: not everything that was planned ran."
_BRIEF_ROWS, _BRIEF_FAILURES, _BRIEF_LOCATIONS = 40, 20, 5


def sections(report: Report, brief: bool = False) -> list[Block]:
    """`brief` keeps to what fits a terminal."""
    if brief and report.action in _ABOUT_ONE_TARGET and not report.sampled:
        return list(_short_answer(report))
    only_the_table = brief and report.action == "sweep" and report.sampled  # it has all the failures
    blocks = [
        *_title(report),
        *posted.answer(report, brief),
        *(() if only_the_table else _locations(report, brief)),
        *(() if report.builds else _verdicts(report, brief)),
        *_changes(report, brief),
        *findings(report, brief),
    ]
    if report.builds:
        blocks += [*(Text(line, "answer") for line in builds.changes(report)), *builds.side_by_side(report, brief)]
    blocks += _checks(report)
    shown = _own_failures(report)[:_BRIEF_FAILURES] if brief else report.failures
    if only_the_table:
        shown = []
    for failure in shown:
        blocks += _failure(report, failure)
    if len(shown) == _BRIEF_FAILURES < len(report.failures):
        blocks.append(Text(f"{len(report.failures) - len(shown):,} more failures are in the report.", "dim"))
    blocks += performance(report, brief)
    if report.reduction and report.action == "reduce":
        blocks.append(Code(report.reduction.source, "python"))
    blocks += limits(report)
    if report.next_command:
        blocks += [Text("Next", "heading"), Code(report.next_command, "sh")]
    return blocks


def _short_answer(report: Report) -> Iterator[Block]:
    """The verdict comes first. The command, the hashes and the tracebacks are left to the report."""
    own = report.own_trials
    failures = _own_failures(report)
    several = len({each.bug for each in failures}) > 1
    compares_places = report.action == "bisect" and len(report.environments) > 1
    has_grid = len(own) > 1 and (report.action in ("check", "sweep") or compares_places)
    yield from posted.answer(report, brief=True)
    if report.issue and not report.trials:
        yield from (Labelled("Note", [note], "warning") for note in report.notes)
        return
    if report.issue and len(own) == len(report.issue.programs):  # the lines above have said it
        has_grid = False
    yield from verdict.of_failures(report, failures[:_BRIEF_FAILURES], several or has_grid)
    if report.builds:
        yield builds.answer(report)
    elif not failures:
        yield verdict.without_failure(report, own)
    if len(failures) > _BRIEF_FAILURES:
        yield Text(f"{len(failures) - _BRIEF_FAILURES:,} more failures are in the report.", "dim")
    if not report.complete:
        yield Text(INCOMPLETE, "warning")
    if has_grid and not report.builds:
        yield Text("Trials", "heading")
        yield from _verdicts(report, brief=True)
    elif len(own) == 1 and own[0].failed and (counted := counts(own[0])):
        yield Text(counted, "dim")
    yield from findings(report, brief=True)
    if report.builds:
        yield from builds.side_by_side(report, brief=True)
    yield from performance(report, brief=True)
    if report.reduction and report.action == "reduce":
        yield Code(report.reduction.source, "python")
    said = [own[0].reason] if len(own) == 1 else []
    if len(report.environments) == 1:  # only then does the first line name the device
        said.append(SIMULATED)
    notes = [each.text for each in limits(report) if each.style == "warning" and each.text not in said]
    if notes:
        yield Labelled("Note", notes, "warning")
    if report.next_command:
        yield Labelled("Next", [report.next_command], is_command=True)


def _own_failures(report: Report) -> list[Failure]:
    """Errors that only a variation met are no news about the target."""
    own = {trial.signature for trial in report.own_trials}
    return [each for each in report.failures if each.id in own or not own]


def _title(report: Report) -> Iterator[Block]:
    places = "; ".join(map(phrases.environment, report.environments)) if len(report.environments) <= 2 else ""
    title = " ".join(filter(None, [report.action, report.target]))
    yield Text(f"{title}: {places}" if places else title, "heading")
    if not report.complete:
        yield Text(INCOMPLETE, "warning")
    if report.action == "classify" and report.exit_code == NOTHING_TO_EXPLAIN:
        yield Text("No torch.compile failure was found.")


def _locations(report: Report, brief: bool) -> Iterator[Block]:
    legend = phrases.Legend(report)
    several = len({each.bug for each in report.failures}) > 1
    leads: list[list[Text]] = []
    for failure in (each for each in report.failures if each.location):
        lead = list(location.lead(failure, f"{legend.name(failure.bug)}: " if several else ""))
        if lead not in leads:  # one bug can have several signatures
            leads.append(lead)
    for lead in leads[: _BRIEF_LOCATIONS if brief else None]:
        yield from lead


def _verdicts(report: Report, brief: bool) -> Iterator[Block]:
    own = report.own_trials
    if drawn := [trial for trial in own if trial.target in report.sampled and not trial.searched]:
        yield from sightings(report, drawn)
        own = [trial for trial in own if trial.target not in report.sampled]
    is_about_verdicts = report.action in ("check", "sweep")
    compares_places = bool(report.transitions) or len(report.environments) > 1
    if len(own) == 1 and (is_about_verdicts or own[0].status == "pass"):
        yield from _one_verdict(report, own[0])
    elif own and (is_about_verdicts or compares_places or not brief):
        if not (brief and report.action == "nightly"):  # its changes say more
            yield from _grids(report, own, brief)
        yield Text(verdict.tally(own), "dim")


def _one_verdict(report: Report, trial: Trial) -> Iterator[Block]:
    cell = phrases.Legend(report).cell(trial)
    said, compared = cell.text, None
    if trial.status == "pass":
        said += f": {phrases.passed(trial)}"
        if trial.simulated:
            said += " on a simulated GPU"
        compared = verdict.compared_in(trial)
    if trial.params:
        said += f"  ({phrases.point(trial.params)})"
    yield Text(said, cell.style)
    if covered := " ".join(filter(None, [compared, counts(trial)])):
        yield Text(covered, "dim")


def _grids(report: Report, own: list[Trial], brief: bool) -> Iterator[Block]:
    targets = list(dict.fromkeys(trial.target for trial in own))
    searched = {search.target for search in report.searches}
    for target in targets:
        if len(targets) > 1:
            yield Text(target, "heading")
        trials = [trial for trial in own if trial.target == target and not (trial.fresh or trial.searched)]
        if trials and (report.action == "nightly" or target not in searched):
            yield from grid(report, trials, _BRIEF_ROWS if brief else None)


def _changes(report: Report, brief: bool) -> Iterator[Block]:
    if report.action not in ("nightly", "compare"):
        return
    worse = sum(change.worse for change in report.changes)
    if report.exit_code == NO_VERDICT or not (report.complete or worse):
        yield Text("No verdict: not everything could be run.", "warning")
    else:
        yield Text(
            f"{phrases.count(worse, 'result')} got worse." if worse else "Nothing got worse.",
            "failure0" if worse else "pass",
        )
    legend = phrases.Legend(report)
    ordered = sorted(report.changes, key=lambda change: (not change.worse, change.change == "known"))
    rows = []
    for change in ordered[: _BRIEF_ROWS if brief else None]:
        failure = report.failure_after(change)
        after = failure.bug if failure else change.after
        before = after if change.change == "known" and change.before == change.after else change.before
        is_count = change.change.startswith(("more", "fewer"))
        sides = [legend.label(side) if side and not is_count else Text(side or "") for side in (before, after)]
        rows.append([Text(change.change, "failure0" if change.worse else ""), Text(change.subject), *sides])
    if rows:
        yield Table(["change", "what", "before", "now"], rows)
    if len(rows) < len(ordered):
        yield Text(f"{len(ordered) - len(rows):,} more are in the report.", "dim")


def _checks(report: Report) -> Iterator[Block]:
    styles = {"ok": "pass", "note": "warning", "problem": "failure0"}
    rows = [
        [
            Text(check.status, styles[check.status]),
            Text(check.name),
            Text(check.text + (f"\nFix: {check.fix}" if check.fix else "")),
        ]
        for check in report.checks
    ]
    if rows:
        yield Table([], rows)


def _failure(report: Report, failure: Failure) -> Iterator[Block]:
    legend, known = phrases.Legend(report), failure.known or KnownIssue(name="", title="")
    yield Text(f"{legend.name(failure.bug)}: {phrases.headline(failure)}", f"heading {legend.style(failure.bug)}")
    yield facts(
        ("fault", failure.fault),
        ("cause", failure.cause),
        ("what", failure.explanation.text if failure.explanation else None),
        ("stage", phrases.where(failure)),
        (
            "function" if failure.kind == "mismatch" else "raised in",
            failure.raised_in and failure.raised_in.removeprefix("torch/"),
        ),
        ("operator", failure.operator and location.named(failure.operator)),
        ("ranks" if len(failure.ranks) > 1 else "rank", ", ".join(map(str, failure.ranks))),
        ("test", failure.test),
        ("your line", phrases.line(failure.user_line)),
        ("not located", failure.location.note if failure.location else None),
        ("identity", failure.identity if failure.identity != failure.id else None),
        ("signature", f"{failure.id}, seen {phrases.count(failure.count, 'time')}"),
        ("in", "\n".join(failure.logs)),
        ("known as", "\n".join(filter(None, [known.title, known.url]))),
        ("seen on", known.affects),
        ("workaround", known.workaround),
    )
    if failure.replay:
        yield Code(failure.replay, "sh", "Replay")
    if failure.traceback:
        yield Code(failure.traceback, "", "Traceback")


def limits(report: Report) -> Iterator[Text]:
    """What the reader must know before trusting the answer."""
    own = report.own_trials
    lines = []
    if aside := [trial for trial in own if trial.status == "invalid" and trial.target in report.sampled]:
        lines.append(f"Set aside, because eager mode rejects them or they give Dynamo no graph: {len(aside):,}.")
        own = [trial for trial in own if trial.status != "invalid" or trial.target not in report.sampled]
    # Once a search has its failure, the sizes that it stepped around need no explaining.
    answered = report.action in ("bisect", "triage") and (report.exit_code == FOUND or bool(report.reduction))
    for status in ("inconclusive",) if answered else ("invalid", "inconclusive"):
        reasons = Counter(trial.reason for trial in own if trial.status == status)
        lines += [
            f"{status} ({number}): {reason}" if len(own) > 1 else str(reason)
            for reason, number in reasons.most_common(3)
        ]
    lines += _warnings([trial for trial in own if trial.failed or not (answered or trial.target in report.sampled)])
    covered = [trial.coverage for trial in own if trial.status == "pass" and trial.coverage]
    left_out = [reason for each in covered for reason in each.uncompared]
    lines += [f"not compared: {reason}" for reason, _ in Counter(left_out).most_common(5) if len(own) > 1]
    lines += report.notes
    if report.interrupted:
        lines.append("Interrupted. The finished trials are kept; add --resume to go on.")
    if resumed := sum(trial.resumed for trial in report.trials):
        lines.append(f"{phrases.count(resumed, 'trial')} came from the earlier run's log.")
    simulated = any(trial.simulated for trial in own)
    if any(trial.compile_only and trial.status == "pass" for trial in own):
        lines.append(_PARTLY_COMPILE_ONLY if simulated else COMPILE_ONLY)
    if simulated:
        lines.append(SIMULATED)
    if lines:
        yield Text("Notes", "heading")
    yield from (Text(line, "warning") for line in lines)


def _warnings(trials: list[Trial]) -> Iterator[str]:
    """One that holds for only some trials says where, so that it is not taken for all."""
    for warning, number in Counter(each for trial in trials for each in trial.warnings).most_common(5):
        first = phrases.point(next(trial.params for trial in trials if warning in trial.warnings))
        more = f" and {number - 1:,} more" if number > 1 else ""
        yield f"at {first}{more}: {warning}" if first and number < len(trials) else warning
