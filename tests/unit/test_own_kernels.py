"""Verdicts on programs that launch Triton kernels of their own on a simulated GPU."""

from dataclasses import replace

import pytest
from made_up import JOB, attempt, traceback

from compilecheck.protocol.devices import GpuProfile
from compilecheck.protocol.events import CheckedKernels, LeftSimulation, Simulated, SkippedKernel
from compilecheck.protocol.outcomes import CommandFailed, Finished, LaunchedKernel, UserLine
from compilecheck.trial.control import judged

PROFILE = replace(JOB, device=GpuProfile({}))
RAN = [Simulated(), CheckedKernels(1, 16), LaunchedKernel(UserLine("k.py", 1, "double", ""), "forward")]
GAVE_UP = [*RAN, LeftSimulation("the simulator lacks this inline assembly"), SkippedKernel()]
NOT_CLOSE = "AssertionError: Tensor-likes are not close!"


def verdict(*events, output=""):
    return judged(PROFILE, lambda job: attempt(*events, output=output))


def test_a_pass_needs_a_kernel_and_all_kernels_run():
    statuses = [verdict(*events, Finished()).status for events in (RAN, [], GAVE_UP)]
    assert statuses == ["pass", "inconclusive", "inconclusive"]


@pytest.mark.parametrize(
    ("events", "error", "status", "said"),
    [
        (RAN, NOT_CLOSE, "fail", "own comparison"),
        (GAVE_UP, NOT_CLOSE, "inconclusive", "inline assembly"),
        ([], NOT_CLOSE, "inconclusive", "the simulated GPU may have caused"),
        (RAN, "AssertionError: too slow", "inconclusive", "the simulated GPU may have caused"),
        (RAN, "KeyError: 'name'", "invalid", "KeyError"),
    ],
)
def test_only_a_comparison_of_simulated_values_fails_a_kernel(events, error, status, said):
    output = f"{traceback(error, 'test_k.py')}\nFAILED test_k.py::test_double[a b] - {error}\n"
    judgement = verdict(*events, CommandFailed(1), output=output)
    assert judgement.status == status and said in judgement.reason
    assert judgement.attempt.outcome.test == "test_k.py::test_double[a b]"
