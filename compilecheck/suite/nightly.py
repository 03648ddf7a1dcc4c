"""`nightly`: runs a project's suite, holds it against the baseline, and explains what is new."""

import contextlib
import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from compilecheck import folders
from compilecheck.builds import index
from compilecheck.diagnose import difference, sampling, size, sweep, versions
from compilecheck.diagnose.session import Session
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.render import phrases
from compilecheck.report.model import Change, Night, Report, Sighting
from compilecheck.report.result import Result
from compilecheck.running import placement, profiles
from compilecheck.running.request import Request
from compilecheck.settings import Settings
from compilecheck.suite import baseline, changes, config, slices
from compilecheck.suite.baseline import Baseline
from compilecheck.suite.changes import Compared
from compilecheck.targets import command, reading
from compilecheck.targets.built_in import built_in_names
from compilecheck.targets.scenario import Scenario
from compilecheck.targets.target import Target
from compilecheck.targets.values import Dim, parse_dim
from compilecheck.transplant.clone import Clone

_NIGHTS_KEPT = 90


@dataclass
class _Origin:
    """How to run a subject again."""

    target: Target  # as read, before any worker described it
    request: Request
    build: str


@dataclass
class _Tonight:
    old: Baseline
    new: Baseline = field(default_factory=Baseline)
    origins: dict[str, _Origin] = field(default_factory=dict)
    carried: set[str] = field(default_factory=set)  # subjects of other nights' slices, which keep their old result
    sightings: list[Sighting] = field(default_factory=list)


def run(
    session: Session,
    path: Path,
    baseline_path: Path | None,
    update: bool,
    earlier: list[Report],
    budget: float | None,
    repo: Path | None = None,
) -> Result[Compared]:
    suite, clone = config.load(path), Clone(repo) if repo else None
    baseline_path = baseline_path or path.parent / suite.baseline
    if update:
        folders.check_writable(baseline_path)
    old = baseline.load(baseline_path) if baseline_path.exists() else Baseline()
    if not baseline_path.exists() and not update:
        session.note(
            f"There is no baseline at {baseline_path}, so every failure is new. Make one with --update-baseline."
        )
    tonight = _Tonight(old)
    new, origins = tonight.new, tonight.origins
    with session.step("the suite", Compared()) as result:
        _run_suite(session, path, suite, tonight)
    answer, whole = result.answer, all(each.finished for each in session.run.results)
    not_run = tonight.carried - origins.keys()
    answer.baseline, answer.sightings = new.model_dump(), tonight.sightings
    answer.sampled = sorted({each.request.target.name for each in origins.values() if each.request.target.variations})
    answer.changes = [change for change in changes.changes(old, new) if change.subject not in not_run]
    answer.history = _with_tonight(earlier, session.run.started, new, answer.changes)
    result.conclusion = changes.conclusion(old, new)
    if lost_gpu := changes.lost_gpu(old, new):
        session.note(changes.LOST_GPU)
    if update:
        # Moving a suite to a profile on purpose is an update like any other. Losing the GPU is not.
        by_accident = lost_gpu and any(each.request.place.replaces_gpu for each in origins.values())
        if whole and not by_accident and changes.conclusion(new, new) == "nothing":
            _update(session, baseline_path, old, new, result)
        else:
            result.conclusion = "unknown"
            session.note("The baseline was left as it is, because some results have no verdict.")
    elif result.conclusion == "found":
        session.oracle.budget.deadline = time.monotonic() + (budget or suite.budget)
        with session.step("the explanation of the new failures", None):
            _explain(session, answer.changes, old, origins, earlier, clone)
    return result


def _run_suite(session: Session, path: Path, suite: config.Suite, tonight: _Tonight) -> None:
    entries = [(entry, _read(path, number, entry)) for number, entry in enumerate(suite.targets, 1)]
    given = session.settings
    builds = _builds(given, suite)
    for settings in builds:
        with contextlib.ExitStack() as warm:  # the targets of one build share their warm parents
            for entry, target in entries:
                chosen = given.device != "auto" or given.gpu_profile
                for device in [None] if chosen else entry.devices or suite.devices:
                    here = replace(_on(settings, device), timeout=given.timeout or entry.timeout or suite.timeout)
                    here = replace(here, calls=given.calls or entry.calls).with_limits(entry.limits.over(suite.limits))
                    try:
                        with session.step("the suite", None):
                            _run_entry(session, warm, entry, target, here, tonight, several=len(builds) > 1)
                    except (NoVerdict, placement.DoesNotImport) as error:  # tonight's torch may be the reason
                        session.note(f"Not run: {error}")


def _builds(given: Settings, suite: config.Suite) -> list[Settings]:
    """The settings for each torch build. What the command line gives overrides the suite."""
    names = given.torch.split(",") if given.torch else suite.torch
    if given.python or not names:
        return [given]
    index, packages = given.index or suite.index, given.packages or suite.packages
    return [replace(given, torch=name.strip() or None, index=index, packages=packages) for name in names]


def _read(path: Path, number: int, entry: config.ListedTarget) -> Target:
    """Paths count from the config file. The name stays as written, so the baseline does too."""
    try:
        for text in entry.boundaries:
            parse_dim(text)
        if entry.command:
            return command.read([*entry.command, *entry.args], str(path.parent.absolute())).knowing(entry.grid)
        name = entry.target if entry.target in built_in_names() else os.path.join(path.parent, entry.target)
        return replace(reading.read(name, tuple(entry.args)), name=entry.target)
    except UsageError as error:
        raise UsageError(f"{path}: targets[{number}]: {error}") from None


def _on(settings: Settings, device: str | None) -> Settings:
    if device is None:
        return settings
    return replace(settings, gpu_profile=device) if device in profiles.BUILT_IN else replace(settings, device=device)


def _run_entry(
    session: Session,
    warm: contextlib.ExitStack,
    entry: config.ListedTarget,
    read: Target,
    settings: Settings,
    tonight: _Tonight,
    several: bool,
) -> None:
    new = tonight.new
    target, where = warm.enter_context(session.places.on(read, settings))
    build = settings.torch or "installed"
    new.torch[build] = where.environment.torch
    device = "GPU" if where.device.takes_gpu else where.environment.place
    label = f"{device}, torch {build}" if several else device
    name = " ".join([target.name, *target.args])
    if isinstance(target, Scenario) and target.variations:
        sample = sampling.draw(session, target, where, entry.grid, slices.tonights_seed())
        verdicts = sweep.run_grid(session, target, where, sample.points)
        tonight.carried |= slices.record(name, label, [each.trial for each in verdicts], tonight.old, new)
        tonight.sightings += sampling.sightings(session, sample)
    else:
        verdicts = sweep.run_grid(session, target, where, target.grid(entry.grid))
    for verdict in verdicts:
        subject = baseline.subject_of(name, verdict.trial.params, label)
        earlier = new.results.get(subject) if subject in tonight.origins else None
        if earlier and _gravity(baseline.result_of(verdict.trial)) <= _gravity(earlier):
            continue  # two entries may name one point, and neither may hide what the other found
        if not target.variations:
            new.add(subject, verdict.trial)
        tonight.origins[subject] = _Origin(read, verdict.request, build)
        if verdict.failure:
            new.failures[verdict.failure.id] = f"{verdict.failure.exception} in {phrases.where(verdict.failure)}"
    base = Request(target, where, target.point({key: values for key, values in entry.grid.items() if len(values) == 1}))
    for dim in map(parse_dim, entry.boundaries):
        param = dim.name or next(iter(target.sizes), "")
        own = size.bisect(session, base, Dim(param, dim.bounds), explain=False).answer
        subject = baseline.subject_of(name, f"boundary of {param}", label)
        new.boundaries[subject] = baseline.failing_sizes(own, target.name, param) or "inconclusive"


def _gravity(result: str) -> int:
    return {"pass": 0, "invalid": 1, "inconclusive": 2}.get(result, 3)


def _with_tonight(earlier: list[Report], started: str, new: Baseline, changed: list[Change]) -> list[Night]:
    results = list(new.results.values())
    tonight = Night(
        started=started,
        torch=", ".join(new.torch.values()),
        passed=results.count(baseline.PASS),
        failed=sum(map(baseline.is_failure, results)),
        worse=sum(change.worse for change in changed),
    )
    return [*(earlier[-1].history if earlier else []), tonight][-_NIGHTS_KEPT:]


def _update(session: Session, path: Path, old: Baseline, new: Baseline, result: Result[Compared]) -> None:
    folders.write_atomically(path, new.text())
    result.answer.changes, result.conclusion = changes.changes(new, new), "nothing"
    result.answer.history[-1].worse = 0
    altered = sum(change.change != "known" for change in changes.changes(old, new))
    session.note(f"Wrote the baseline {path}, with {phrases.count(altered, 'change')}.")


def _last_good(subject: str, before: str | None, build: str, old: Baseline, earlier: list[Report]) -> str | None:
    """The newest build known to give the baseline's result."""
    for night in [*(baseline.of_report(report) for report in reversed(earlier)), old]:
        # A suite's only build may have had another name, as before an upgrade of its pin.
        name = next(iter(night.torch)) if len(night.torch) == 1 else build
        if night.results.get(subject) == before and name in night.torch:
            return night.torch[name].partition("+")[0]
    return None


def _explain(
    session: Session,
    changed: list[Change],
    old: Baseline,
    origins: dict[str, _Origin],
    earlier: list[Report],
    clone: Clone | None,
) -> None:
    """One point of each new failure of each target: when it came, at which sizes, and through which change."""
    chosen: dict[tuple[str, str | None], Change] = {}
    for change in changed:
        if change.worse and change.subject in origins and change.change in ("new", "changed signature"):
            chosen.setdefault((origins[change.subject].target.name, change.after), change)
    searched = {trial.target for trial in session.oracle.ledger.trials if trial.searched}
    came = []
    for change in chosen.values():
        origin = origins[change.subject]
        request, settings = origin.request, origin.request.place.settings
        good = _last_good(change.subject, change.before, origin.build, old, earlier)
        now = request.place.environment.public_torch
        is_other_build = good and good != now and index.is_nightly(good) == index.is_nightly(now)
        if is_other_build and not settings.torch:  # a suite that names no build has not asked us to install any
            session.note(
                f"{change.subject}: torch has changed since the baseline's result was last seen. "
                f"To name the change, run bisect on it with --versions {good}:{now}."
            )
        elif is_other_build:
            params, blamed = {name: [value] for name, value in request.params.items()}, False
            with contextlib.suppress(NoVerdict, UsageError):  # such as a good build that is no longer listed
                found = versions.bisect(session, origin.target, params, f"{good}:{now}", settings, looks=0)
                blamed = bool(found.answer.transitions)
                came += [(origin.target, params, each, settings) for each in found.answer.transitions]
            if not blamed:
                session.note(f"{change.subject}: no build between {good} and {now} could be blamed.")
        if request.target.sizes and request.target.name not in searched:
            searched.add(request.target.name)
            with session.places.on(origin.target, replace(settings, torch=settings.torch and now)) as (target, where):
                size.bisect(session, Request(target, where, request.params), Dim())
    for number, (target, params, transition, settings) in enumerate(came):  # the longest searches come last
        with session.oracle.budget.share(1 / (len(came) - number)):
            difference.name_change(session, target, params, transition, clone, settings)
