"""From the verdicts on a made-up report's programs to the answer, with no trial."""

import datetime
from pathlib import Path

import pytest

from compilecheck.diagnose.posted import Question
from compilecheck.diagnose.progress import Progress
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.render import posted
from compilecheck.report.ledger import Entry, Ledger
from compilecheck.report.model import Environment, Failure, Report, Trial
from compilecheck.report.performance import GraphBreak
from compilecheck.report.searches import Transition
from compilecheck.running import sealing
from compilecheck.settings import Settings
from compilecheck.targets import reading

CODE = "```python\nimport torch\ntorch.compile(abs)(torch.ones(1))\n```\n"
COMPILER = "torch._inductor.exc.InductorError: KeyError: 'no buffer buf3'"
ASSERTION = 'Traceback (most recent call last):\n  File "t.py", line 2, in <module>\nAssertionError: not close'
KNOWN = "torch._inductor.exc.InductorError: AssertionError: Node getitem_2 was invalid, but is output"
CRASH = Failure(id="crash", exception="KeyError", message="'no buffer buf11'", stage="inductor_codegen")
OTHER = Failure(id="other", exception="TypeError", message="bad operand", stage="inductor_codegen")
MISSING = Failure(id="missing", kind="missing_error", exception="IndexError", message="eager raises: too far")
HANG = Failure(id="hang", kind="timeout", exception="timeout", stage="inductor_codegen")
WRONG = Failure(id="wrong", kind="mismatch", stage="runtime")
YESTERDAY = datetime.date.today() - datetime.timedelta(days=1)


def question(text, code=CODE, **options):
    Path("issue.md").write_text(f"{code}\n{text}\n")
    return Question(reading.read("issue.md"), Settings(**options))


def entry(found, torch="2.12.1", target="issue.md", **more):
    """`found` is a failure, or else a status."""
    failure = found if isinstance(found, Failure) else None
    status, signature = ("fail", failure.id) if failure else (found, None)
    trial = Trial(target=target, status=status, signature=signature, environment=torch, **more)
    place = Environment(id=torch, torch=torch, python="3.11", device="cpu")
    return Entry(trial=trial, failure=failure, environment=place)


def answer(asked, *entries):
    ledger = Ledger()
    for each in entries:
        ledger.add(each)
    asked.settle(ledger)
    return asked.answer


@pytest.mark.parametrize(
    ("text", "trial", "outcome"),
    [
        (COMPILER, entry(CRASH), "reproduces"),
        (COMPILER, entry(OTHER), "fails differently"),
        (COMPILER, entry(WRONG), "fails differently"),
        (COMPILER, entry("pass"), "does not reproduce"),
        (COMPILER, entry("invalid"), "cannot tell"),
        (ASSERTION, entry(WRONG), "reproduces"),
        (ASSERTION, entry(CRASH), "fails differently"),
        (ASSERTION, entry("pass", compile_only=True), "cannot tell"),
        ("It says `KeyError: 'no buffer buf0'`.", entry(CRASH), "reproduces"),
        ("It says `KeyError: 'no buffer buf0'`.", entry(OTHER), "fails differently"),
        ("It gives wrong results.", entry(WRONG), "reproduces"),
        ("It gives wrong results.", entry(CRASH), "fails differently"),
        ("It crashes.", entry(CRASH), "reproduces"),
        ("It crashes.", entry(HANG), "fails differently"),
        ("It compiles forever.", entry(HANG), "reproduces"),
        (ASSERTION.replace("AssertionError: not close", "IndexError: too far"), entry(MISSING), "reproduces"),
    ],
)
def test_the_outcome(text, trial, outcome):
    assert answer(question(text), trial).issue.outcome == outcome


def test_a_bug_is_gone_only_if_every_program_passes():
    asked = question(COMPILER, CODE + CODE.replace("abs", "len"))
    found = answer(asked, entry("invalid", target="issue.md:1"), entry("pass", target="issue.md:2"))
    assert found.issue.outcome == "cannot tell"
    assert asked.conclusion("check", "nothing") == "unknown"


BROKEN = {"graph_breaks": [GraphBreak(function="f", reason="print")]}


@pytest.mark.parametrize(
    ("title", "seen", "options", "outcome", "next_option"),
    [
        ("Compiled abs is 3x slower", {}, {}, "cannot tell", "--max-slowdown 1"),
        ("Compiled abs is 3x slower", {}, {"max_slowdown": 1}, "does not reproduce", None),
        ("Slow compilation of abs", {}, {}, "cannot tell", "--max-compile-seconds 60"),
        ("abs needs more memory", {}, {}, "cannot tell", None),
        ("Graph break on abs", BROKEN, {}, "cannot tell", "--max-graph-breaks 0"),
        ("Graph break on abs", {}, {}, "does not reproduce", None),
        ("Wrong results after a graph break", BROKEN, {}, "does not reproduce", None),
    ],
)
def test_a_pass_answers_only_what_it_has_measured(title, seen, options, outcome, next_option):
    found = answer(question("", f"{title}\n\n{CODE}", **options), entry("pass", **seen))
    assert found.issue.outcome == outcome
    assert found.next_command == (next_option and f"compilecheck check issue.md {next_option}")


def test_a_pass_names_a_system_that_it_cannot_speak_for():
    assert "ran Windows" in answer(question("OS: Microsoft Windows 11 Pro"), entry("pass")).notes[0]
    assert not answer(question("OS: Ubuntu 24.04\nROCM used to build PyTorch: N/A"), entry("pass")).notes


def test_the_answer_says_where_it_was_fixed():
    asked = question(COMPILER)
    issue = answer(asked, entry(CRASH, "2.9.1"), entry("pass", "2.10.0")).issue
    fix = Transition(target="issue.md", before="2.9.1", after="2.10.0", change="fixed")
    (shown,) = posted.answer(Report(action="check", issue=issue, transitions=[fix]), brief=True)
    assert shown.lines[:2] == ["does not reproduce", "issue.md was fixed in 2.10.0"]


def test_the_newest_build_decides():
    asked = question(COMPILER)
    found = answer(asked, entry("pass", "2.10.0"), entry(CRASH, "2.9.1"))
    assert (found.issue.outcome, found.issue.environment) == ("does not reproduce", "2.10.0")
    assert (asked.conclusion("check", "found"), asked.conclusion("bisect", "found")) == ("nothing", "found")


@pytest.mark.parametrize(
    ("text", "build"),
    [
        ("PyTorch version: 2.9.1+cu128", "2.9.1"),
        (f"PyTorch version: 2.16.0.dev{YESTERDAY:%Y%m%d}+cpu", str(YESTERDAY)),
        ("PyTorch version: 2.11.0.dev20251201", "2.11.0"),
        ("PyTorch version: 2.4.0", "2.9.0"),
        (KNOWN, "2.10.0"),
        ("PyTorch version: 2.12.1", None),
    ],
)
def test_a_pass_leads_to_the_reporters_build(text, build):
    command = answer(question(text), entry("pass")).next_command
    assert command == (build and f"compilecheck check issue.md --torch {build}")


class Agreeing(Progress):
    def agrees(self, question):
        return True


def test_a_machine_that_cannot_seal_asks_first(monkeypatch):
    monkeypatch.setattr(sealing, "is_possible", lambda: False)
    with pytest.raises(NoVerdict, match="Nothing was run.*--trust"):
        question("").admit(Progress(), None)
    for asked, progress in ((question(""), Agreeing()), (question("", trust=True), Progress())):
        asked.admit(progress, None)
        assert asked.programs["issue.md"].seal is None


def test_real_writes_need_trust():
    with pytest.raises(UsageError, match="--trust"):
        question("", in_place=True).admit(Progress(), None)
