"""Whose fault a failure is, with made-up workers."""

from pathlib import Path

import pytest
from made_up import COMPARED, PASSES

from compilecheck import Report
from compilecheck.protocol.calls import WrongCall
from compilecheck.protocol.faults import Blame, Chose, FindFault
from compilecheck.protocol.outcomes import Discrepancy, Mismatch, UserLine
from compilecheck.verdicts import signature
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.failure import failure_of
from compilecheck.verdicts.judgement import error_in

WRONG = Mismatch(Discrepancy("output", "values", "off by 1"), "Net")


@pytest.fixture(autouse=True)
def script():
    Path("s.py").write_text("import torch\nn = 3\ntorch.compile(torch.sin)(torch.ones(n))\n")


def test_the_programs_fault_leads_the_output_and_gets_no_draft(cli, workers):
    blame = Blame("program", "It branches.", UserLine(str(Path("lib.py").absolute()), 7, "mask", "if is_compiling():"))
    workers(lambda job: [COMPARED, blame, WrongCall(2, "forward", 1, "none", False), WRONG])
    run = cli("check", "s.py")
    assert run.text.startswith("FAIL wrong output: the program's fault (torch 2.12.1, CPU) in lib.py:7, call 2")
    assert "It branches." in run.text and "Next" not in run.text
    run = cli("triage", "s.py", "-o", "bug")
    assert run.code == 0 and "No issue for PyTorch was drafted" in run.text
    assert len(Report.load("bug/report.json").trials) == 1 and not Path("bug/issue.md").exists()
    Path("bug/issue.md").write_text("about another bug")
    assert "These files in bug are from an earlier run: issue.md." in cli("triage", "s.py", "-o", "bug").text


@pytest.mark.parametrize(
    ("needed", "level", "fault"),
    [("c", "graph", "program"), ("c", "kernels", None), ("unsafe_math", "kernels", "program"), (None, "graph", None)],
)
def test_only_a_setting_that_the_failure_needs_is_named(cli, workers, needed, level, fault):
    experiments = []

    def events(job):
        undone = [name for probe in job.probes if isinstance(probe, FindFault) for name in probe.undone]
        experiments.extend([job.calls] if undone else [])
        chosen = [Chose(name, f"{name} = True") for name in ("a", "b", "c", "unsafe_math")]
        return (
            PASSES if needed in undone else [*chosen, COMPARED, WrongCall(2, "forward", 1, "new", False, level), WRONG]
        )

    workers(events)
    cli("check", "s.py", "--json", "r.json")
    (failure,) = Report.load("r.json").failures
    assert failure.fault == fault and set(experiments) == {2}
    if needed:
        assert failure.cause.startswith(f"The failure needs {needed} = True, which")
    else:
        assert failure.cause is None and len(experiments) == 1


def test_a_deep_stack_does_not_crowd_out_the_message():
    frames = '  File "/site-packages/torch/_dynamo/variables/builtin.py", line 5, in call\n    return inner()\n' * 350
    text = f"Traceback (most recent call last):\n{frames}RuntimeError: \nIt went wrong.\nDo this instead.\n"
    failure = failure_of(signature.of_error(error_in(text)), text, Catalogue())
    assert failure.message == "It went wrong. Do this instead." and failure.traceback.endswith("Do this instead.\n")
