"""From several attempts to one verdict."""

import pytest
from made_up import COMPARED, JOB, PASSES, attempt, crashes, traceback

from compilecheck.protocol.calls import WrongCall
from compilecheck.protocol.events import Activity, DrewRandom, Inexact
from compilecheck.protocol.outcomes import CommandFailed, CompiledError, Finished, ScriptError
from compilecheck.verdicts.attempts import decide
from compilecheck.verdicts.culprits import Culprits

PASS, CRASH = attempt(*PASSES), attempt(*crashes())
SEGFAULT = attempt(Activity("compiled"), signal="SIGSEGV")
EXISTS = attempt(ScriptError(traceback("FileExistsError: run1", "s.py")))
OWN_CHECK = ScriptError(traceback("AssertionError: not equal", "s.py"))


def decided(*attempts, confirmed=None, rerun="always"):
    """The decision, and the role of each job that it ran. It must use up all the attempts."""
    left, roles = list(attempts), []

    def run(job):
        roles.append(job.role)
        return left.pop(0)

    decision = decide(JOB, run, set() if confirmed is None else confirmed, rerun)
    assert not left
    return decision, roles


def counts(decision):
    return decision.judgement.status, decision.failed_attempts, decision.attempts


@pytest.mark.parametrize("rerun", ["always", "new"])
def test_a_new_signature_is_confirmed_and_a_stray_crash_is_no_steady_failure(rerun):
    assert counts(decided(SEGFAULT, SEGFAULT, rerun=rerun)[0]) == ("fail", 2, 2)
    assert counts(decided(SEGFAULT, *[PASS] * 4, rerun=rerun)[0]) == ("flaky", 1, 5)


def test_only_a_compile_error_that_has_repeated_is_spared_its_rerun():
    confirmed = set()
    for first in (CRASH, SEGFAULT):
        decided(first, first, confirmed=confirmed)
    assert counts(decided(CRASH, confirmed=confirmed)[0]) == ("fail", 1, 1)
    assert counts(decided(SEGFAULT, SEGFAULT, confirmed=confirmed)[0]) == ("fail", 2, 2)


def test_a_rerun_that_dies_early_does_not_make_a_failure_flaky():
    decision = decided(CRASH, *[EXISTS] * 4)[0]
    assert decision.judgement.status == "fail" and "FileExistsError" in decision.warnings[0]


def test_an_error_after_a_compiled_call_counts_only_if_eager_gets_through():
    after, control = attempt(COMPARED, OWN_CHECK), attempt(Finished())
    decision, roles = decided(after, control, after, control)
    assert decision.judgement.status == "fail" and roles == ["compared", "eager_only"] * 2
    assert decided(after, attempt(OWN_CHECK))[0].judgement.status == "invalid"
    assert "only by rounding" in decided(attempt(COMPARED, Inexact(), OWN_CHECK), control)[0].judgement.reason


def test_a_commands_exit_code_is_its_own_check_unless_it_tells_of_a_signal():
    exits, aborts = (attempt(COMPARED, Inexact(), CommandFailed(code)) for code in (1, 134))
    control = attempt(Finished())
    assert "only by rounding" in decided(exits, control)[0].judgement.reason
    assert decided(aborts, control, aborts, control)[0].judgement.status == "fail"
    reason = decided(attempt(CommandFailed(2)))[0].judgement.reason
    assert reason == "eager fails too: SystemExit: the command exited with code 2"


def test_inductors_own_random_numbers_are_compiled_too():
    decision, roles = decided(attempt(DrewRandom(), *PASSES), CRASH, CRASH)
    assert decision.judgement.status == "fail" and roles == ["compared", "native_random", "native_random"]


def jobs_for(*attempts):
    left, jobs = list(attempts), []
    decide(JOB, lambda job: jobs.append(job) or left.pop(0), set(), "always")
    return jobs


def test_a_rerun_compares_the_call_that_went_wrong():
    late = attempt(WrongCall(900, "forward", 20, "reused", True), *crashes())
    assert [job.suspect_call for job in jobs_for(late, late)] == [None, 900]


def test_the_attempt_with_native_random_numbers_ends_once_their_graphs_have_run():
    assert [job.calls for job in jobs_for(attempt(DrewRandom(3), *PASSES), PASS)] == [None, 3]


def test_a_kernel_too_large_for_the_card_is_the_compilers_fault():
    said = "RuntimeError: No valid triton configs. OutOfMemoryError: out of resource: shared memory, Required: 196608"
    too_large = attempt(CompiledError(traceback(said)))
    assert decided(too_large, too_large)[0].judgement.status == "fail"


def test_an_error_that_only_eagers_random_numbers_bring_is_not_the_users():
    crash = attempt(DrewRandom(), *crashes())
    assert "fallback_random" in decided(crash, PASS)[0].judgement.reason
    assert counts(decided(crash, crash, crash)[0]) == ("fail", 2, 2)


def test_an_error_that_only_the_search_for_the_culprit_meets_is_no_symptom():
    left = [CRASH, attempt(CompiledError(traceback("StopIteration"))), CRASH]
    decision = decide(JOB, lambda job: left.pop(0), set(), "always", Culprits())
    assert counts(decision) == ("fail", 2, 2) and not decision.warnings and not left
