"""A made-up bug report, from its text to its answer."""

import socket
from pathlib import Path

import pytest
from support import planted

from compilecheck.running import sealing

pytestmark = pytest.mark.skipif(not sealing.is_possible(), reason="needs Landlock")
CRASH = """
def backend(graph, inputs):
    raise {error}

torch.compile(lambda x: x + 1, backend=backend)(torch.ones(3))
"""
POSTED = """
torch._dynamo.exc.BackendCompilerFailed: backend='backend' raised:
KeyError: 'no such buffer 7'
"""


def report(*programs, rest=""):
    return "".join(f"Try this:\n\n```python\n{each}\n```\n\n" for each in programs) + rest


def test_each_program_gets_its_own_answer(cli):
    Path("notes").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as server:
        programs = [
            CRASH.format(error="KeyError('no such buffer 12')"),
            CRASH.format(error="ValueError('something else')"),
            planted("False"),
            f"import socket\nsocket.create_connection({server.getsockname()})\n{planted('False')}",
            f"open({str(Path('notes').resolve())!r})\n{planted('False')}",
        ]
        text = report(*programs, rest=f"```{POSTED}```")
        ran = cli("check", "-", "--json", "-", "--jobs", "1", stdin=text)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    issue = ran.report["issue"]
    outcomes = ["reproduces", "fails differently", "does not reproduce", "cannot tell", "cannot tell"]
    assert [each["outcome"] for each in issue["programs"]] == outcomes
    assert (ran.code, issue["outcome"]) == (1, "reproduces")
    for trial in ran.report["trials"][3:]:
        assert "--trust" in trial["reason"]
    assert "Added: import torch" in ran.err and "raise ValueError('something else')" in ran.err


def test_a_text_without_a_program_has_its_traceback_classified(cli):
    Path("issue.txt").write_text(f"My model is private.\n{POSTED}")
    ran = cli("check", "issue.txt")
    assert ran.code == 3
    assert "No program was found in issue.txt" in ran.text
    assert "posted: KeyError: 'no such buffer 7'" in ran.text


@pytest.mark.long
def test_triage_follows_the_program_that_reproduces(cli):
    Path("issue.md").write_text(report(planted("False"), planted("True"), rest="It gives wrong values."))
    ran = cli("triage", "issue.md", "-o", "out", "--json", "-", "--jobs", "1")
    assert [each["outcome"] for each in ran.report["issue"]["programs"]] == ["does not reproduce", "reproduces"]
    assert ran.report["reduction"]["verified"]
