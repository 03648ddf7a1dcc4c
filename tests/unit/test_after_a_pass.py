"""Memory that grows only when compiled, and a second start that fails."""

from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import JOB, PASSES, attempt, traceback

from compilecheck.protocol import memory
from compilecheck.protocol.attempt import Spent
from compilecheck.protocol.caches import KeepCaches, LastCompile, LookedUp, RandomKernels
from compilecheck.protocol.coverage import CodeCompared, CodeRan
from compilecheck.protocol.jobs import Writes
from compilecheck.protocol.memory import MemoryInUse, Reading
from compilecheck.protocol.outcomes import Discrepancy, Finished, Mismatch, ScriptError
from compilecheck.trial.purpose import Purpose
from compilecheck.trial.steps import Steps
from compilecheck.verdicts import cache_misses

MIB = 1 << 20
STEPS = [4, 5, 6, 8, 10, 12, 15, 19, 24, 30]
PASS = attempt(*PASSES)
WRONG = attempt(Mismatch(Discrepancy("output", "values", "1 for 9"), "f"))


def concluded(*attempts, job=JOB, purpose=Purpose.CHECK):
    left, jobs = list(attempts), []

    def run(job):
        jobs.append(job)
        for probe in job.probes:
            if isinstance(probe, KeepCaches):
                Path(probe.folder, "entry").touch()
        return left.pop(0)

    judgement = Steps(run, purpose).conclude(job)
    assert not left
    return judgement, jobs


def readings(held, steps=STEPS):
    return [Reading(step + 1, step, held(step), 0) for step in steps]


def holding(held, steps=STEPS):
    return attempt(MemoryInUse(readings(held, steps), "f", None), *PASSES)


def leaks(step):
    return step * MIB


@pytest.mark.parametrize(
    "held",
    [
        lambda step: 500 * MIB,
        lambda step: min(step, 20) * MIB,  # a buffer that fills up
        lambda step: (step > 15) * 100 * MIB,  # one large allocation
        lambda step: step % 4 * 100 * MIB,  # gradients that are accumulated
        lambda step: step * 600,  # a list of losses
    ],
)
def test_memory_that_does_not_keep_growing_costs_no_attempt(held):
    judgement, _ = concluded(holding(held))
    assert (judgement.status, judgement.memory.bytes_per_step, judgement.memory.steps) == ("pass", 0, 30)


@given(st.lists(st.integers(0, MIB // 4), min_size=10, max_size=10))
def test_growth_is_seen_through_noise(noise):
    found = memory.growth(readings(lambda step: leaks(step) + noise[STEPS.index(step)]), "main")
    assert found == pytest.approx(MIB, rel=0.02)


def test_a_leak_needs_a_level_eager_run_and_a_growing_one_without_our_copies():
    level, growing = holding(lambda step: 7, STEPS[:6]), holding(leaks, STEPS[:6])
    judgement, jobs = concluded(holding(leaks), level, growing, level, growing)
    assert judgement.status == "fail" and "1.0 MiB with each call of f" in judgement.reason
    assert [job.role for job in jobs] == ["compared", *["eager_only", "watched"] * 2]
    assert jobs[1].probes[-1].calls == [5, 6, 7, 9, 11, 13]  # the earliest that show it
    assert concluded(holding(leaks), level, level)[0].status == "pass"
    assert concluded(holding(leaks), level, growing, growing)[0].status == "pass"  # it grows in some runs
    own = concluded(holding(leaks), holding(lambda step: leaks(step) // 10, STEPS[:6]))[0]
    assert own.status == "pass" and own.memory.in_eager
    unknown = concluded(holding(leaks), attempt(Finished()))[0]
    assert unknown.status == "pass" and "did not get as far" in unknown.warnings[0]


def test_a_program_whose_writes_are_real_runs_once():
    first = attempt(MemoryInUse(readings(leaks), "f", None), LastCompile(1), *PASSES)
    assert concluded(first, job=replace(JOB, writes=Writes(harmless=False)))[0].status == "pass"


FIRST = attempt(LastCompile(3), *PASSES, seconds=10, spent=[Spent("cpp_compile", "forward", 9)])


def test_a_second_start_ends_after_the_last_compile_and_leaves_no_files():
    judgement, (first, second) = concluded(FIRST, PASS)
    assert judgement.status == "pass" and judgement.second_start and second.calls == 3
    assert not second.may_train
    assert second.is_quiet and first.probes[0].folder == second.probes[0].folder
    assert not Path(first.probes[0].folder).exists()


def test_the_caches_are_blamed_only_if_starts_pass_and_fail_by_turns():
    judgement, jobs = concluded(FIRST, WRONG, PASS, WRONG)
    assert (judgement.status, judgement.blame.fault) == ("fail", "cache")
    assert [bool(job.probes) for job in jobs] == [True, True, False, True]
    assert concluded(FIRST, WRONG, PASS, PASS)[0].status == "inconclusive"
    anyway = concluded(FIRST, WRONG, WRONG, WRONG)[0]
    assert anyway.status == "fail" and anyway.blame is None


def test_a_program_that_fails_at_random_is_not_blamed():
    error = traceback("ValueError: an unlucky batch", "s.py")
    at_once, later = attempt(ScriptError(error)), attempt(*PASSES[:-1], ScriptError(error))
    for starts in ([at_once], [later, later], [later, PASS, PASS, PASS], [later, PASS, PASS, later, later, PASS]):
        judgement = concluded(FIRST, *starts)[0]
        assert judgement.status == "pass" and "the same way" in judgement.second_start.unchecked
    assert concluded(FIRST, later, PASS, *[PASS, later] * 5)[0].blame.fault == "cache"


def test_a_costly_second_start_is_left_out_and_the_report_says_so():
    slow = replace(FIRST, seconds=30)
    assert "--every-call" in concluded(slow)[0].second_start.unchecked
    assert concluded(slow, PASS, job=replace(JOB, every_call=True))[0].second_start.unchecked is None
    assert concluded(FIRST, purpose=Purpose.POINT)[0].second_start is None


def test_random_kernels_are_only_watched_on_a_second_start():
    judgement, (_, second) = concluded(attempt(LastCompile(1), RandomKernels(), *PASSES), PASS)
    assert second.role == "watched" and "random numbers" in judgement.second_start.unchecked


def test_a_start_on_the_users_caches_is_a_second_start_already():
    cached = attempt(LastCompile(1), CodeRan("a", "f", is_cached=True), CodeCompared("a"), *PASSES)
    assert concluded(cached, job=replace(JOB, warm_caches=("/cache", "/triton")))[0].status == "pass"


MISS = LookedUp("0/0", "Net", "Inductor", "miss", "k", None, {"gm": "1", "inductor_config[seed]": "2"})


@pytest.mark.parametrize(
    ("later", "said"),
    [
        (replace(MISS, key="j", parts={"gm": "1", "inductor_config[seed]": "3"}), "start, in the setting seed"),
        (replace(MISS, state="bypass", reason="Unsupported post grad custom pass"), "custom pass"),
        (replace(MISS, graph="0/1"), "did not compile it"),
        (MISS, "saved nothing"),
    ],
)
def test_why_a_graph_missed_the_cache(later, said):
    (miss,) = cache_misses.between(attempt(MISS), attempt(later, replace(MISS, graph="1/0", state="hit")))
    assert miss.function == "Net" and said in miss.reason
