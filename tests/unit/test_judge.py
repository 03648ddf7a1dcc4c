"""From the events of one attempt to a judgement."""

from dataclasses import replace

import pytest
from made_up import COMPARED, JOB, PASSES, attempt, crashes, traceback

from compilecheck.protocol import outcomes
from compilecheck.protocol.answers import Exited
from compilecheck.protocol.attempt import Attempt, Process, Spent
from compilecheck.protocol.devices import GpuProfile
from compilecheck.protocol.events import Activity, Doubted, Tally, UnanalysedKernel
from compilecheck.protocol.outcomes import Discrepancy, Finished, Mismatch, ScriptError
from compilecheck.verdicts.judge import judge
from compilecheck.verdicts.judgement import WorkerFault

WRONG = Mismatch(Discrepancy("gradient", "values", "off by 1"), "Net")
PROFILE = replace(JOB, device=GpuProfile({}))


@pytest.mark.parametrize(
    ("seen", "reason"),
    [
        (Attempt(), "exited early"),
        (attempt(COMPARED, exit_code=0), "exited early"),
        (attempt(Finished()), "nothing was compiled"),
        (attempt(Tally(calls=1, compared=1), Finished()), "no graph"),
        (attempt(Tally(calls=1, graphs=1), Finished()), "no compiled call was compared"),
        (attempt(Doubted("it fell back"), *PASSES), "it fell back"),
        (attempt(*PASSES, stopped="lost"), "lost"),
        (attempt(COMPARED, stopped="memory"), "1024 MiB"),
        (attempt(COMPARED, stopped="timeout"), "did not hang"),
        (attempt(Activity("compiled"), spent=[Spent("codegen", "forward", 6)], stopped="timeout"), "did not hang"),
        (attempt(COMPARED, signal="SIGKILL"), "SIGKILL"),
        (attempt(COMPARED, Activity("compare"), signal="SIGSEGV"), "in an eager run of ours"),
        (attempt(*crashes("BackendCompilerFailed: backend='tvm' raised:\nModuleNotFoundError: tvm")), "is missing"),
        (attempt(*crashes("OSError: No space left on device")), "disk is full"),
        (attempt(*crashes("CppCompileError: cannot read PCH file")), "header is damaged"),
        (attempt(outcomes.Unsupported(traceback("AttributeError: x"))), "this torch lacks"),
    ],
)
def test_a_pass_needs_positive_evidence(seen, reason):
    assert judge(attempt(*PASSES), JOB).status == "pass"
    judgement = judge(seen, JOB)
    assert judgement.status == "inconclusive" and reason in judgement.reason


@pytest.mark.parametrize("outcome", [outcomes.Outcome(), Exited(0), outcomes.Fault(traceback("KeyError: 1"))])
def test_an_outcome_that_no_trial_has_is_our_fault(outcome):
    with pytest.raises(WorkerFault):
        judge(attempt(COMPARED, outcome), JOB)


@pytest.mark.parametrize(
    ("seen", "kind", "stage", "needs_control"),
    [
        (attempt(*crashes()), "exception", "inductor_lowering", False),
        (attempt(COMPARED, WRONG), "mismatch", "comparison", False),
        (attempt(COMPARED, ScriptError(traceback("KeyError: 1", "s.py"))), "exception", "runtime", True),
        (attempt(outcomes.MissingError(traceback("IndexError: 1"))), "missing_error", "comparison", True),
        (attempt(Activity("compiled"), signal="SIGSEGV"), "signal", "runtime", False),
        (attempt(COMPARED, signal="SIGABRT"), "signal", "runtime", True),
        (
            attempt(Activity("compiled"), spent=[Spent("partitioner", "forward", 9)], stopped="timeout"),
            "timeout",
            "partitioner",
            False,
        ),
    ],
)
def test_a_failure(seen, kind, stage, needs_control):
    judgement = judge(seen, JOB)
    assert (judgement.status, judgement.signature.kind, judgement.signature.stage) == ("fail", kind, stage)
    assert judgement.needs_control == needs_control


def test_an_error_before_any_compile_is_the_targets_own():
    assert judge(attempt(ScriptError(traceback("KeyError: 1", "s.py"))), JOB).status == "invalid"


def test_a_childs_mismatch_outweighs_its_parents_pass():
    assert judge(Attempt([Process(PASSES), Process([WRONG])]), JOB).status == "fail"


def test_a_profile_vouches_only_for_compiling():
    assert judge(attempt(*crashes()), PROFILE).status == "fail"
    assert judge(attempt(UnanalysedKernel(), *crashes()), PROFILE).status == "inconclusive"
    assert judge(attempt(Activity("compiled"), signal="SIGSEGV"), PROFILE).status == "inconclusive"
