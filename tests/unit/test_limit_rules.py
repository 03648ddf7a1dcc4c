"""The limits, judged from made-up attempts."""

import random
import threading
from dataclasses import replace
from pathlib import Path

import pytest
from made_up import JOB, PASSES, attempt

from compilecheck import Report
from compilecheck.protocol.attempt import Attempt, Process, Spent
from compilecheck.protocol.devices import GpuProfile
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.outcomes import UserLine
from compilecheck.protocol.timing import FEWEST_ROUNDS, Timed
from compilecheck.protocol.tracing import FailedGuard, GraphBroke, Recompiled, Site
from compilecheck.running.connection import Cancelled
from compilecheck.running.turns import AttemptQueue
from compilecheck.trial.purpose import Purpose
from compilecheck.trial.steps import Steps
from compilecheck.verdicts.coverage import coverage_of


def site(line):
    return Site(*[UserLine("model.py", line, "forward", "x.item()")] * 2)


def broke(line=1):
    return GraphBroke(site(line), "Tensor.item()", "It needs the value.", ["Keep it a tensor."])


def timed(*ratios):
    return Timed("forward", "float32[8]", None, False, [0.001] * len(ratios), [each / 1000 for each in ratios])


def decide(*runs, job=JOB, **limits):
    remaining = iter(runs)
    return Steps(lambda _: next(remaining), Purpose.POINT).conclude(replace(job, limits=Limits(**limits)))


@pytest.fixture
def script():
    Path("s.py").write_text("import torch\nn = 4\ntorch.compile(abs)(torch.ones(n))\n")


def test_a_limit_holds_for_each_process_and_a_shared_break_is_one():
    recompiled = Recompiled(site(1), FailedGuard("n == 1"))
    ranks = Attempt([Process([broke(), recompiled, *PASSES])] * 2)
    assert (coverage_of(ranks).graph_breaks, coverage_of(ranks).recompiles) == (1, 1)
    assert decide(ranks, max_graph_breaks=1, max_recompiles=1).status == "pass"
    assert decide(ranks).status == "pass"
    breaks, recompiles = decide(ranks, ranks, max_graph_breaks=0), decide(ranks, ranks, max_recompiles=0)
    assert breaks.signature.kind == "limit"
    assert breaks.signature.id != recompiles.signature.id


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ([1.0, 1.4] * 6, None, "pass"),
        ([1.4, 3.0] * 6, None, "inconclusive"),
        ([0.9, *[3.0] * 99], None, "inconclusive"),  # hindered in all rounds but one
        ([2.0, 3.0] * 6, [2.0, 3.0] * 6, "fail"),
        ([2.0, 3.0] * 6, [1.0] * 12, "inconclusive"),
    ],
)
def test_a_slowdown_fails_only_if_two_whole_intervals_are_beyond_the_limit(first, second, status):
    runs = [attempt(timed(*ratios), *PASSES) for ratios in (first, second) if ratios]
    assert decide(attempt(*PASSES), *runs, max_slowdown=1.5).status == status


def test_the_interval_holds_the_true_ratio_under_heavy_noise():
    noise = random.Random(0)
    runs = [timed(*(noise.lognormvariate(0, 1) for _ in range(FEWEST_ROUNDS))) for _ in range(2000)]
    assert sum(not each.interval[0] <= 1 <= each.interval[1] for each in runs) <= 4


def test_a_gpu_profile_gives_no_run_times():
    decision = decide(attempt(*PASSES), job=replace(JOB, device=GpuProfile({})), max_slowdown=1.5)
    assert decision.status == "inconclusive" and "real GPU" in decision.reason


def test_a_slow_compile_has_to_repeat_and_running_time_does_not_count():
    slow, quick = (attempt(*PASSES, spent=[Spent(stage, "forward", 9)]) for stage in ("dynamo", "runtime"))
    verdicts = [decide(*runs, max_compile_seconds=5).status for runs in ([slow] * 2, [slow, quick], [quick])]
    assert verdicts == ["fail", "inconclusive", "pass"]
    on_profile = decide(slow, slow, job=replace(JOB, device=GpuProfile({})), max_compile_seconds=5)
    assert on_profile.status == "fail"


def test_a_timed_attempt_has_the_machine_to_itself():
    turns, impatient = AttemptQueue(), threading.Event()
    impatient.set()
    for running, asking in ((False, True), (True, False), (True, True)):
        with turns.take(running, impatient), pytest.raises(Cancelled), turns.take(asking, impatient):
            pass
    with turns.take(False, impatient), turns.take(False, impatient):
        pass


@pytest.mark.parametrize("words", [("--max-graph-breaks", "-1"), ("--max-slowdown", "0"), ("--max-slowdown", "nan")])
def test_a_limit_that_makes_no_sense_is_refused(cli, script, words):
    printed = cli("check", "s.py", *words)
    assert printed.code == 2 and words[0] in printed.err


def test_check_explains_a_break_and_replays_with_its_limit(cli, workers, script):
    workers(lambda job: [broke(7), *PASSES])
    printed = cli("check", "s.py", "--max-graph-breaks", "0", "--json", "r.json")
    assert printed.code == 1 and "model.py:7" in printed.out and "Keep it a tensor." in printed.out
    assert "1 graph break and 0 recompiles" in printed.out
    assert "--max-graph-breaks 0" in Report.load("r.json").failures[0].replay


def test_nightly_reports_a_new_break_and_fails_only_under_a_limit(cli, workers, script):
    def night(breaks, *words, limit=""):
        Path("compilecheck.toml").write_text(f'[[targets]]\ntarget = "s.py"\n{limit}')
        workers(lambda job: [*map(broke, range(breaks)), *PASSES])
        code = cli("nightly", "--json", "r.json", *words).code
        return code, [(each.change, each.worse) for each in Report.load("r.json").changes]

    night(1, "--update-baseline")
    assert night(2) == (0, [("more graph breaks", False)])
    assert night(2, limit="max_graph_breaks = 1") == (1, [("new", True), ("more graph breaks", False)])
    night(2, "--update-baseline", limit="max_graph_breaks = 1")
    assert night(3, limit="max_graph_breaks = 1") == (1, [("known", False), ("more graph breaks", True)])


def test_the_page_plots_the_ratio_against_the_size(cli, workers, script):
    workers(lambda job: [timed(*[1.2, 1.3] * 6), *PASSES])
    assert "1.20 to 1.30" in cli("sweep", "s.py", "-p", "n=2,4,8", "--max-slowdown", "2", "--json", "r.json").out
    page = cli("report", "r.json", "--format", "html").out
    assert "compiled time over eager time against n" in page and page.count('class="interval"') == 3
