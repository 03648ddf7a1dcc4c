"""From several attempts to one verdict."""

from dataclasses import replace

import pytest
from made_up import COMPARED, JOB, PASSES, attempt, crashes, traceback

from compilecheck.protocol.calls import WrongCall
from compilecheck.protocol.coverage import CodeCompared, CodeRan
from compilecheck.protocol.events import Activity, Inexact
from compilecheck.protocol.locating import Locate
from compilecheck.protocol.outcomes import (
    CommandFailed,
    CompiledError,
    Discrepancy,
    Finished,
    Mismatch,
    Overflow,
    ScriptError,
)
from compilecheck.trial.purpose import Purpose
from compilecheck.trial.steps import Steps
from compilecheck.verdicts.culprits import Culprits

PASS, CRASH = attempt(*PASSES), attempt(*crashes())
SEGFAULT = attempt(Activity("compiled"), signal="SIGSEGV")
EXISTS = attempt(ScriptError(traceback("FileExistsError: run1", "s.py")))
OWN_CHECK = ScriptError(traceback("AssertionError: not equal", "s.py"))


WRONG = Mismatch(Discrepancy("output", "values", "1 for 9"), "f")


def concluded(*attempts, confirmed=None, purpose=Purpose.POINT, job=JOB, culprits=None):
    """The judgement, and the jobs that were run. It must use up all the attempts."""
    left, jobs = list(attempts), []

    def run(job):
        jobs.append(job)
        return left.pop(0)

    judgement = Steps(run, purpose, set() if confirmed is None else confirmed, culprits).conclude(job)
    assert not left
    return judgement, jobs


def decided(*attempts, **options):
    judgement, jobs = concluded(*attempts, **options)
    return judgement, [job.role for job in jobs]


def counts(judgement):
    return judgement.status, judgement.failed_attempts, judgement.attempts


@pytest.mark.parametrize("purpose", [Purpose.POINT, Purpose.SEARCH])
def test_a_new_signature_is_confirmed_by_a_run_that_is_only_watched(purpose):
    judgement, roles = decided(SEGFAULT, SEGFAULT, purpose=purpose)
    assert (counts(judgement), roles) == (("fail", 2, 2), ["compared", "watched"])
    assert counts(decided(SEGFAULT, PASS, SEGFAULT, PASS, PASS, purpose=purpose)[0]) == ("flaky", 2, 5)
    assert decided(attempt(WRONG), attempt(WRONG), purpose=purpose)[1] == ["compared"] * 2


def test_a_crash_that_never_comes_back_is_no_failure_and_no_pass():
    judgement = decided(SEGFAULT, *[PASS] * 5)[0]
    assert judgement.status == "inconclusive" and "once in 6 runs" in judgement.reason


def test_a_crash_that_needs_our_replays_costs_only_their_level():
    crash = attempt(Activity("compiled", since=1), signal="SIGSEGV")
    judgement, jobs = concluded(crash, *[PASS] * 4, crash, PASS)
    assert (judgement.status, jobs[-1].levels) == ("pass", ("kernels", "graph")) and "SIGSEGV" in judgement.warnings[0]


def test_a_program_that_runs_out_of_memory_is_tried_with_the_kernels_alone():
    full = attempt(CodeRan("a", "f"), ScriptError(traceback("torch.OutOfMemoryError: CUDA out of memory", "s.py")))
    judgement, jobs = concluded(full, PASS)
    assert (judgement.status, jobs[-1].levels) == ("pass", ("kernels",))
    assert decided(full, full)[0].status == "inconclusive"


WARM, CACHED = replace(JOB, warm_caches=("/cache", "/triton")), CodeRan("a", "f", is_cached=True)


def test_a_failure_that_empty_caches_cure_is_the_caches():
    stale = attempt(CACHED, WRONG)
    judgement, jobs = concluded(stale, PASS, stale, job=WARM)
    assert (counts(judgement), judgement.blame.fault) == (("fail", 2, 2), "cache")
    assert "/cache" in judgement.blame.cause
    assert [bool(job.warm_caches) for job in jobs] == [True, False, True]
    assert concluded(stale, attempt(WRONG), attempt(WRONG), job=WARM)[0].blame is None


@pytest.mark.parametrize(("compiled_anew", "status"), [("a", "pass"), ("b", "inconclusive")])
def test_cached_code_that_cannot_be_compared_passes_only_if_a_new_compile_gives_the_same(compiled_anew, status):
    cold = attempt(CodeRan(compiled_anew, "f"), CodeCompared(compiled_anew), *PASSES)
    assert concluded(attempt(CACHED, *PASSES), cold, job=WARM)[0].status == status


def test_only_a_compile_error_that_has_repeated_is_spared_its_rerun():
    confirmed = set()
    for first in (CRASH, SEGFAULT):
        decided(first, first, confirmed=confirmed)
    assert counts(decided(CRASH, confirmed=confirmed)[0]) == ("fail", 1, 1)
    assert counts(decided(SEGFAULT, SEGFAULT, confirmed=confirmed)[0]) == ("fail", 2, 2)


def test_a_rerun_that_dies_early_does_not_make_a_failure_flaky():
    judgement = decided(CRASH, *[EXISTS] * 4)[0]
    assert judgement.status == "fail" and "FileExistsError" in judgement.warnings[0]


def test_an_error_after_a_compiled_call_counts_only_if_eager_gets_through():
    after, control = attempt(COMPARED, OWN_CHECK), attempt(Finished())
    judgement, roles = decided(after, control, after, control)
    assert judgement.status == "fail" and roles == ["compared", "eager_only", "watched", "eager_only"]
    assert decided(after, attempt(OWN_CHECK))[0].status == "invalid"
    assert "only by rounding" in decided(attempt(COMPARED, Inexact(), OWN_CHECK), control, after)[0].reason


def test_a_commands_exit_code_is_its_own_check_unless_it_tells_of_a_signal():
    exits, aborts = (attempt(COMPARED, Inexact(), CommandFailed(code)) for code in (1, 134))
    control = attempt(Finished())
    assert "only by rounding" in decided(exits, control, exits)[0].reason
    assert decided(aborts, control, aborts, control)[0].status == "fail"
    reason = decided(attempt(CommandFailed(2)))[0].reason
    assert reason == "eager fails too: SystemExit: the command exited with code 2"


def test_a_rerun_compares_the_call_that_went_wrong():
    late = attempt(WrongCall(900, "forward", 20, "reused", True), *crashes())
    assert [job.suspect_call for job in concluded(late, late)[1]] == [None, 900]


def test_a_kernel_too_large_for_the_card_is_a_failure():
    said = "RuntimeError: No valid triton configs. OutOfMemoryError: out of resource: shared memory, Required: 196608"
    too_large = attempt(CompiledError(traceback(said)))
    assert decided(too_large, too_large)[0].status == "fail"


def test_an_error_that_only_the_search_for_the_culprit_meets_is_no_symptom():
    judgement = decided(CRASH, attempt(CompiledError(traceback("StopIteration"))), CRASH, culprits=Culprits())[0]
    assert counts(judgement) == ("fail", 2, 2) and not judgement.warnings


def test_a_crash_is_searched_at_every_point_and_an_error_only_once():
    overflow = attempt(Overflow("8 bytes past the end", "forward"))
    at_run_time = attempt(CompiledError(traceback("IndexError: 9", "/tmp/torchinductor_u/ab/cabc.py")))
    for failing, reruns, searches in ((SEGFAULT, 1, 2), (overflow, 2, 2), (at_run_time, 1, 1)):
        run = {"confirmed": set(), "culprits": Culprits()}
        jobs = [job for _ in range(2) for job in concluded(failing, *[failing] * reruns, **run)[1]]
        assert sum(isinstance(probe, Locate) for job in jobs for probe in job.probes) == searches
