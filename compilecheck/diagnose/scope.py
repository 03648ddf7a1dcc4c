"""`--scope`: which of the other parameters the failure needs."""

from compilecheck.diagnose import size
from compilecheck.diagnose.session import Session
from compilecheck.diagnose.size import Finding
from compilecheck.report.model import Scope, Value
from compilecheck.running.request import Answer


def find(session: Session, found: Finding) -> None:
    """Each parameter is varied alone, from the failing point."""
    report, target = session.report, found.request.target
    done = {each.param for each in report.searches} | {each.param for each in report.scope}
    # Choices before sizes: they are quick, and a budget may not reach the rest.
    for name, parameter in sorted(target.params.items(), key=lambda item: item[1].range is not None):
        if name in done:
            continue
        if parameter.range is None:
            flipped = [not parameter.default] if isinstance(parameter.default, bool) else []
            if choices := list(dict.fromkeys([parameter.default, *parameter.sweep, *flipped]))[1:]:
                _vary_choice(session, found, name, [parameter.default, *choices])
        elif size.depends_on(session, found, name, parameter.range):
            size.search(session, found.request, name, parameter.range, explain=True)
            rules = [rule.text for rule in report.rules if (rule.param, rule.signature) == (name, found.signature)]
            report.scope.append(
                Scope(param=name, matters=True, text=rules[0] if rules else "matters, by no simple rule")
            )


def _vary_choice(session: Session, found: Finding, name: str, values: list[Value]) -> None:
    session.progress.step(f"does {name} matter?")
    verdicts = session.oracle.ask_all(found.request.at(**{name: value}) for value in values)
    groups = {
        answer: [value for value, verdict in zip(values, verdicts) if verdict.answer(found.failure) is answer]
        for answer in Answer
    }
    words = {
        Answer.SAME: "fails with",
        Answer.PASS: "passes with",
        Answer.UNKNOWN: "no verdict or another failure with",
    }
    text = "; ".join(f"{words[answer]} {', '.join(map(str, group))}" for answer, group in groups.items() if group)
    matters = True if groups[Answer.PASS] else None if groups[Answer.UNKNOWN] else False
    scope = Scope(param=name, matters=matters, text=text, passing=groups[Answer.PASS], failing=groups[Answer.SAME])
    session.report.scope.append(scope)
