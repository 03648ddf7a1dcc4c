"""Compares what a call does to Python's own objects: containers, attributes, globals, numbers and strings."""

import math

from compilecheck.protocol.outcomes import Discrepancy
from compilecheck.worker import channel
from compilecheck.worker.compare import rules, turns
from compilecheck.worker.compare.call_evidence import CallEvidence
from compilecheck.worker.compare.results import Results
from compilecheck.worker.compare.state_walk import Fact

_SHOWN_NAMES, _SHOWN_CHARS = 8, 120


def first_mismatch(got: Results, evidence: CallEvidence) -> Discrepancy | None:
    before = evidence.call.snapshot.facts
    for path, expected in evidence.eager.facts.items():
        fact = got.facts.get(path, expected)  # what is missing shows in the object that should hold it
        if fact == expected or _is_judged_as_value(path, fact, evidence):
            continue
        if before.get(path) == expected and turns.work_of_other_threads() != evidence.call.work_of_other_threads:
            channel.not_compared(f"a change to {evidence.shown(path)}, which another thread may have made")
            continue
        if not _is_decided(path, fact, evidence):
            continue
        if not evidence.drew_otherwise:
            during = "after backward, " if evidence.cotangents is not None else ""
            return rules.discrepancy(path, "contents", during + _explain(fact, expected), evidence)
        evidence.doubt = evidence.doubt or f"{evidence.shown(path)}: compiled drew other random numbers"
    return None


def _is_judged_as_value(path: str, fact: Fact, evidence: CallEvidence) -> bool:
    """A returned number has met the rules for values, which leaves only its type."""
    expected = evidence.eager.facts[path]
    same_type = type(fact) is type(expected) and (fact in ("True", "False")) == (expected in ("True", "False"))
    return isinstance(evidence.eager.get(path), int | float) and same_type


def _is_decided(path: str, fact: Fact, evidence: CallEvidence) -> bool:
    """False if a correct run can differ from eager like this: by the clock, by `is_compiling()` or by rounding."""
    expected = evidence.eager.facts[path]
    if isinstance(fact, float) and isinstance(expected, float) and math.isclose(fact, expected, rel_tol=1e-5):
        return False
    if evidence.as_if_compiled.facts.get(path) != expected:
        return False
    runs = (evidence.float64, *evidence.wobbled, *evidence.with_other_ties)
    others = [run.facts[path] for run in runs if path in run.facts]
    if isinstance(fact, float) and isinstance(expected, float):
        spread = max((abs(other - expected) for other in others if isinstance(other, float)), default=0)
        return not abs(fact - expected) <= rules.WORSE * spread
    return all(other == expected for other in others)


def _explain(fact: Fact, expected: Fact) -> str:
    if isinstance(fact, tuple) and isinstance(expected, tuple) and fact[0] == expected[0]:
        kind, ours, theirs = fact[0], fact[1], expected[1]
        if sorted(ours) == sorted(theirs):
            start = next(n for n, (a, b) in enumerate(zip(ours, theirs)) if a != b)
            lead = "..., " * bool(start)
            return f"the order of the keys is {lead}{_list(ours[start:])}, but {lead}{_list(theirs[start:])} in eager"
        noun = "key" if "keys" in kind else "attribute" if "attributes" in kind else "member"
        if lost := tuple(name for name in theirs if name not in ours):
            return f"lacks the {noun}{'s' * (len(lost) > 1)} {_list(lost)}, which it has in eager"
        if extra := tuple(name for name in ours if name not in theirs):
            return f"has the {noun}{'s' * (len(extra) > 1)} {_list(extra)}, which it lacks in eager"
    return f"{_words(fact)}, but {_words(expected)} in eager"


def _list(names: tuple[str, ...]) -> str:
    return ", ".join(names[:_SHOWN_NAMES]) + ", ..." * (len(names) > _SHOWN_NAMES)


def _words(fact: Fact) -> str:
    text = f"a {fact[0]} {_list(fact[1]) or '(none)'}" if isinstance(fact, tuple) else str(fact)
    return text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."
