"""`--scope`: which of the other parameters the failure needs."""

from collections.abc import Sequence

from compilecheck.authoring import Value
from compilecheck.diagnose import size
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.diagnose.size import Sizes
from compilecheck.report.result import Result
from compilecheck.report.searches import Scope
from compilecheck.search.answers import Answer
from compilecheck.verdicts.answers import answer_of


def find(session: Session, found: Finding, known: Sizes | None = None) -> Result[Sizes]:
    """Each parameter is varied alone, from the failing point. Those that `known` covers are left out."""
    answer, known = Sizes(), known or Sizes()
    done = {each.param for each in known.searches} | {each.param for each in known.scope}
    # Choices before sizes: they are quick, and a budget may not reach the rest.
    params = sorted(found.request.target.params.items(), key=lambda item: item[1].range is not None)
    with session.step("the search for the scope", answer) as result:
        for name, parameter in params:
            if name in done:
                continue
            if parameter.range is None:
                flipped = [not parameter.default] if isinstance(parameter.default, bool) else []
                choices = list(dict.fromkeys([parameter.default, *parameter.sweep, *flipped]))
                if len(choices) > 1:
                    answer.scope.append(_vary_choice(session, found, name, choices))
            elif size.those_that_matter(session, answer, found, {name: parameter.range}):
                answer.scope.append(_vary_size(session, result, found, name, parameter.range))
    result.conclusion = "found" if result.finished or answer.scope else "unknown"
    return result


def _vary_size(session: Session, result: Result[Sizes], found: Finding, name: str, bounds: Sequence[int]) -> Scope:
    regions = size.search(session, result, found.request, name, bounds, explain=True)
    if not any(region.sizes(Answer.PASS) for region in regions if region.signature == found.signature):
        return Scope(param=name, matters=None, text="no value passed, and some failed in another way")
    rules = (rule.text for rule in result.answer.rules if (rule.param, rule.signature) == (name, found.signature))
    return Scope(param=name, matters=True, text=next(rules, "matters, by no simple rule"))


def _vary_choice(session: Session, found: Finding, name: str, values: list[Value]) -> Scope:
    session.progress.step(f"does {name} matter?")
    verdicts = session.oracle.ask_all(found.request.at(**{name: value}) for value in values)
    groups = {
        answer: [value for value, verdict in zip(values, verdicts) if answer_of(verdict.trial, found.failure) is answer]
        for answer in Answer
    }
    words = {
        Answer.SAME: "fails with",
        Answer.PASS: "passes with",
        Answer.UNKNOWN: "no verdict or another failure with",
    }
    text = "; ".join(f"{words[answer]} {', '.join(map(str, group))}" for answer, group in groups.items() if group)
    matters: bool | None = bool(groups[Answer.PASS])
    if not matters and groups[Answer.UNKNOWN]:
        matters = None
    return Scope(param=name, matters=matters, text=text, passing=groups[Answer.PASS], failing=groups[Answer.SAME])
