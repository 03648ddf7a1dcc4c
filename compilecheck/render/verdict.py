"""The first lines in a terminal, which are all that most people read: the verdict, where, and by how much."""

import re
from collections import Counter
from collections.abc import Iterator

from compilecheck.exits import NO_VERDICT
from compilecheck.render import location, phrases
from compilecheck.render.document import Labelled
from compilecheck.render.performance import counts
from compilecheck.report.model import Environment, Failure, Report, Trial

_VALUES = re.compile(
    r"(?P<part>.*?)(?:(?P<share>(?:at least )?\d+ of \d+ elements) differ; worst at [^:]*: )?"
    r"compiled (?P<compiled>[-+\w.]+), eager (?P<eager>[-+\w.]+)(?:, float64 \S+)?(?: \(off by \S+\))?"
)
_LONGEST_MESSAGE = 300
_FAULTS = {None: "", "torch": ": a bug in torch", "program": ": the program's fault", "cache": ": the cache's fault"}


def of_failures(report: Report, failures: list[Failure], lettered: bool) -> Iterator[Labelled]:
    """One for each bug. `lettered` is for a report whose tables call the bugs by their letters."""
    legend = phrases.Legend(report)
    firsts: dict[str, Failure] = {}
    for failure in failures:
        firsts.setdefault(failure.bug, failure)
    for bug, failure in firsts.items():
        trials = [each for each in report.trials if each.signature == failure.id]
        is_flaky = bool(trials) and all(each.status == "flaky" for each in trials)
        label = "flaky" if is_flaky else "FAIL"
        lines = [
            _headline(report, failure, trials),
            *_where(failure),
            _how_much(failure.message) if failure.kind == "mismatch" else clipped(failure.message),
            f"it failed in {trials[0].failed_attempts} of {trials[0].attempts} runs" if is_flaky else None,
            *_circumstances(failure),
            *known_as(failure),
        ]
        label += f" {legend.letter(bug)}" if lettered else ""
        yield Labelled(label, [line for line in lines if line], legend.style(bug))


def without_failure(report: Report, trials: list[Trial]) -> Labelled:
    if len(trials) != 1:
        status = "inconclusive" if report.exit_code in (NO_VERDICT, None) else "pass"
        return Labelled(status, [f"{tally(trials) or 'no trial was run'}{_on(report, trials)}"], status)
    (trial,) = trials
    point = f" at {phrases.point(trial.params)}" if trial.params else ""
    if trial.status != "pass":
        return Labelled(trial.status, [f"{trial.reason}{point}"], trial.status)
    lines = [f"{phrases.passed(trial)}{point}{_on(report, trials)}", compared_in(trial), counts(trial)]
    return Labelled("pass", [line for line in lines if line], "pass")


def compared_in(trial: Trial) -> str | None:
    return phrases.coverage(trial.coverage) if trial.coverage and not trial.compile_only else None


def clipped(message: str) -> str:
    """Inductor can put pages of its IR into an error. The report has all of it."""
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[:_LONGEST_MESSAGE]}..."


def tally(trials: list[Trial]) -> str:
    return ", ".join(f"{number:,} {status}" for status, number in Counter(each.status for each in trials).items())


def _place(report: Report, trials: list[Trial]) -> Environment | None:
    used = {each.environment for each in trials}
    places = [each for each in report.environments if each.id in used]
    return places[0] if len(places) == 1 else None


def _on(report: Report, trials: list[Trial]) -> str:
    place = _place(report, trials)
    return f" (torch {place.public_torch}, {_device(report, place)})" if place else ""


def _device(report: Report, place: Environment) -> str:
    is_simulated = any(each.simulated and each.environment == place.id for each in report.trials)
    return f"simulated {place.gpu}" if is_simulated else place.place


def _headline(report: Report, failure: Failure, trials: list[Trial]) -> str:
    blamed = (failure.location and location.culprit(failure.location)) or location.short(failure.operator or "")
    text = location.symptom(failure) + (f" from {blamed}" if blamed else "")
    if failure.kind == "missing_error":
        text = f"no {text}"
    elif failure.kind not in ("mismatch", "limit"):
        text += f" {'at' if failure.stage == 'runtime' else 'in'} {phrases.where(failure).removesuffix(', forward')}"
    if failure.fault == "torch" and (place := _place(report, trials)):
        return f"{text}: a bug in torch {place.public_torch} ({_device(report, place)})"
    return text + _FAULTS[failure.fault] + _on(report, trials)


def _where(failure: Failure) -> Iterator[str | None]:
    found = failure.location
    ranks = (
        f"rank{'s' if len(failure.ranks) > 1 else ''} {', '.join(map(str, failure.ranks))}" if failure.ranks else None
    )
    if found and (found.file or found.module):
        yield f"in {location.place(found)}"
        yield ranks if len(failure.ranks) > 1 else None
    else:
        function = failure.raised_in if failure.kind == "mismatch" else None
        parts = [each for each in (function, ranks, phrases.line(failure.user_line)) if each]
        yield f"in {', '.join(parts)}" if parts else None
    if found and found.kernel and not found.operator:
        yield f"kernel {found.kernel}"
    if failure.test:
        yield f"test {failure.test}"


def _how_much(message: str) -> str:
    if not (found := _VALUES.fullmatch(message)):
        return message
    values = [found["compiled"], found["eager"]]
    rounded = [f"{float(each):.3g}" if re.fullmatch(r"-?\d+\.\d+(e[-+]\d+)?", each) else each for each in values]
    compiled, eager = rounded if rounded[0] != rounded[1] else values
    return f"{found['part']}compiled {compiled}, eager {eager}" + (f" ({found['share']})" if found["share"] else "")


def _circumstances(failure: Failure) -> Iterator[str | None]:
    yield failure.cause
    # That the first call compiled a new graph goes without saying.
    if (said := failure.explanation) and not (said.call == 1 and "compiled a new graph." in said.text):
        yield said.text
    if failure.location:
        yield location.stage(failure.location)
        yield failure.location.note


def known_as(failure: Failure) -> Iterator[str]:
    if known := failure.known:
        name = known.url.removeprefix("https://") if known.url else known.title
        yield f"known: {name}" + (f", seen on {known.affects}" if known.affects else "")
        if known.workaround:
            yield known.workaround
