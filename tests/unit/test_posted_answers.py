"""From the verdicts on a made-up report's programs to the answer, with no trial."""

import datetime
from pathlib import Path

import pytest

from compilecheck.diagnose.posted import Question
from compilecheck.diagnose.progress import Progress
from compilecheck.errors import NoVerdict, UsageError
from compilecheck.report.ledger import Entry, Ledger
from compilecheck.report.model import Environment, Failure, Trial
from compilecheck.running import sealing
from compilecheck.settings import Settings
from compilecheck.targets import reading

CODE = "```python\nimport torch\ntorch.compile(abs)(torch.ones(1))\n```\n"
COMPILER = "torch._inductor.exc.InductorError: KeyError: 'no buffer buf3'"
ASSERTION = 'Traceback (most recent call last):\n  File "t.py", line 2, in <module>\nAssertionError: not close'
KNOWN = "torch._inductor.exc.InductorError: AssertionError: Node getitem_2 was invalid, but is output"
CRASH = Failure(id="crash", exception="KeyError", message="'no buffer buf11'", stage="inductor_codegen")
OTHER = Failure(id="other", exception="TypeError", message="bad operand", stage="inductor_codegen")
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
    ],
)
def test_the_outcome(text, trial, outcome):
    assert answer(question(text), trial).issue.outcome == outcome


def test_a_bug_is_gone_only_if_every_program_passes():
    asked = question(COMPILER, CODE + CODE.replace("abs", "len"))
    found = answer(asked, entry("invalid", target="issue.md:1"), entry("pass", target="issue.md:2"))
    assert found.issue.outcome == "cannot tell"
    assert asked.conclusion("check", "nothing") == "unknown"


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
