"""How the parts of a report are put into words, the same in every format."""

import itertools
import re
import string
from pathlib import PureWindowsPath

from compilecheck.render.document import Text
from compilecheck.report.model import Coverage, Environment, Failure, Params, Report, Trial
from compilecheck.report.record import Line

_STAGES = {
    "export": "torch.export",
    "dynamo": "Dynamo",
    "aot_autograd": "AOTAutograd",
    "inductor_passes": "Inductor graph passes",
    "inductor_lowering": "Inductor lowering",
    "inductor_scheduling": "Inductor scheduling",
    "inductor_codegen": "Inductor codegen",
    "cpp_compile": "C++ compile",
    "triton_compile": "Triton compile",
    "compile": "the whole compile",
    "runtime": "run time",
    "comparison": "results",
    "outside_compiler": "not the compiler",
}


def stage(name: str) -> str:
    return _STAGES.get(name, name)


def where(failure: Failure) -> str:
    return ", ".join(filter(None, [stage(failure.stage), failure.direction]))


def headline(failure: Failure) -> str:
    return f"{failure.exception}: {failure.message}".removesuffix(": ")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def passed(trial: Trial) -> str:
    """What a pass means."""
    if trial.compile_only:
        return "it compiles"
    has_only_kernels = trial.coverage and trial.coverage.kernels and not trial.coverage.calls
    return "its Triton kernels run within bounds" if has_only_kernels else "compiled agrees with eager"


def coverage(covered: Coverage) -> str:
    sentences = [_compared(covered)] if covered.calls or not covered.kernels else []
    if covered.kernels:
        built = count(covered.kernels, "kernel")
        sentences.append(f"Built {built} of the program's own for the card, and checked {covered.accesses:,} accesses.")
    if covered.uncompared:
        sentences.append(f"Not compared: {'; '.join(covered.uncompared)}.")
    return " ".join(sentences)


def _compared(covered: Coverage) -> str:
    calls = count(covered.calls, "call")
    text = f"Compared {calls}" if covered.compared == covered.calls else f"Compared {covered.compared:,} of {calls}"
    if covered.gradients:
        text += f" and the gradients of {covered.gradients:,}"
    text += f", in {count(covered.graphs, 'graph')}"
    if covered.processes > 1:
        text += f" and {covered.processes} processes"
    return f"{text}."


def point(params: Params) -> str:
    return " ".join(f"{name}={value}" for name, value in params.items())


def line(place: Line | None) -> str | None:
    if place and place.file.startswith("<cell "):
        return f"{place.file[1:-1]}, line {place.line}  {place.source}".strip()
    return f"{PureWindowsPath(place.file).name}:{place.line}  {place.source}".strip() if place else None


def environment(place: Environment) -> str:
    return f"torch {place.torch}, {place.place}"


def runs(seen: dict[int, str]) -> list[tuple[str, str]]:
    """Neighbouring values with one label, as a label and their span."""
    found = []
    for label, group in itertools.groupby(sorted(seen), key=seen.__getitem__):
        values = list(group)
        span = ", ".join(map(str, values)) if len(values) <= 3 else f"{values[0]}..{values[-1]} ({len(values)} tried)"
        found.append((label, span))
    return found


class Legend:
    """A letter and a colour for each bug of a report, which either its identity or its signature may name."""

    def __init__(self, report: Report, target: str | None = None) -> None:
        """A signature that several bugs share stands for the first of them, or for the first in the target."""
        bugs = dict.fromkeys(failure.bug for failure in report.failures)
        self._order = {bug: number for number, bug in enumerate(bugs)}
        for trial in report.trials if target else ():
            if trial.target == target and trial.signature and trial.identity in self._order:
                self._order.setdefault(trial.signature, self._order[trial.identity])
        for failure in report.failures:
            self._order.setdefault(failure.id, self._order[failure.bug])

    def letter(self, signature: str | None) -> str:
        number = self._order.get(signature or "", -1)
        return string.ascii_uppercase[number] if 0 <= number < 26 else signature or ""

    def name(self, signature: str | None) -> str:
        """For the start of a sentence, where a bare A would read as the article."""
        return f"Failure {self.letter(signature)}".strip()

    def style(self, label: str) -> str:
        if label in self._order:
            return f"failure{self._order[label] % 6}"
        return label if label.isalpha() else "failure0"  # a status is its own style

    def label(self, label: str) -> Text:
        """For a search's label: a signature or a status."""
        return Text(f"FAIL {self.letter(label)}" if label in self._order else label, self.style(label))

    def cell(self, trial: Trial) -> Text:
        bug = trial.identity if trial.identity in self._order else trial.signature
        if trial.status == "flaky":
            return Text(f"flaky {self.letter(bug)} {trial.failed_attempts}/{trial.attempts}", self.style(bug or ""))
        if trial.status == "inconclusive" and not trial.attempts:
            return Text("skipped", "inconclusive")
        return self.label(bug or trial.status)


def short_url(url: str | None) -> str | None:
    """With short hashes a link to commits fits on a line, and so can be clicked."""
    return url and re.sub(r"([0-9a-f]{10})[0-9a-f]{30}", r"\1", url)


def shortened(name: str) -> str:
    """A kernel's name lists every operator in it."""
    return name if len(name) <= 48 else f"{name[:40]}..{name[-6:]}"
