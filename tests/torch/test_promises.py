"""Programs that tempt a false pass, a false alarm or a lost verdict."""

import shutil
import subprocess
import sys

import pytest
from support import CASES, pinned

from compilecheck.diagnose import sweep
from compilecheck.protocol.probes import Setup, SteerSteps

VERDICTS = CASES / "verdicts"
long = pytest.mark.long


def row(name, status, words="", marks=(), **options):
    return pytest.param(name, status, words, options, id=name, marks=marks)


@pytest.mark.parametrize(
    ("name", "status", "words", "options"),
    [
        row("last_call_at_new_size", "fail", ", eager 9", [pinned, long]),
        row("serves_on_a_thread", "fail", ", eager 9", [pinned, long]),
        row("detached_twin_kills_grad", "fail", "w: 6 of 6 elements differ", pinned),
        row("bf16_rand_reaches_one", "fail", "rand gives 1.0", pinned),
        row("memory_budget_dropout_wrong_grad", "fail", "another mask", [pinned, long]),
        row(
            "deferred_print_shows_later_value", "pass", "prints 'before: tensor(4.)', but 'before: tensor(0.)'", pinned
        ),
        row("suppressed_and_quiet", "inconclusive", "an error was suppressed"),
        row("evaluates_before_training", "fail", "eager 0.5", pinned, calls=20),
        row("compiled_autograd_context", "pass", marks=long),
        row("loader_inside_step", "pass"),
        row("frozen_discarded_params_second_batch", "fail", "Compiled call 3 went wrong", [pinned, long]),
        row("explained_function", "pass"),
        row("inplace_dropout_after_tanh", "invalid", "modified by an inplace operation"),
        row("lazy_layer", "pass"),
    ],
)
def test_the_verdict_is_true(first_verdict, name, status, words, options):
    found = first_verdict(VERDICTS / f"{name}.py", **options)
    failure = found.failure
    said = [found.trial.reason or "", *found.trial.warnings]
    said += [failure.message, failure.explanation.text if failure.explanation else ""] if failure else []
    assert found.trial.status == status and any(words in each for each in said), (found.trial, failure)


@long
def test_what_freezing_intends_is_no_mismatch(verdict):
    text = (VERDICTS / "frozen_discarded_params_second_batch.py").read_text().replace("(4, 4, 1)", "(4, 4)")
    assert verdict(text).trial.status == "pass"


@pinned
@long
def test_check_judges_the_users_own_cache_and_names_it(session, tmp_path, monkeypatch):
    script, cache = tmp_path / "train.py", tmp_path / "inductor"
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(cache))
    shutil.copy(VERDICTS / "edited_op_backward_stale_cache.py", script)
    subprocess.run([sys.executable, script], check=True, timeout=900)
    before = {path: path.stat().st_mtime_ns for path in cache.rglob("*")}
    sweep.check(session, str(script), {})
    script.write_text(script.read_text().replace("SLOPE = 0.25", "SLOPE = 0.5"))
    sweep.check(session, str(script), {})
    sweep.sweep(session, str(script), {})
    assert [trial.status for trial in session.oracle.ledger.trials] == ["pass", "fail", "pass"]
    (failure,) = session.oracle.ledger.failures.values()
    assert (failure.exception, failure.fault) == ("wrong gradient", "cache") and str(cache) in failure.cause
    assert {path: path.stat().st_mtime_ns for path in cache.rglob("*")} == before


def test_calls_says_when_it_ends_a_program_before_any_training(verdict):
    script = "net = torch.compile(torch.nn.Linear(2, 2), backend='eager')\nwith torch.no_grad():\n    while True:\n"
    trial = verdict(script + "        net(torch.ones(2))", calls=3).trial
    assert (trial.status, trial.coverage.calls) == ("pass", 3) and "training was not checked" in trial.warnings[0]


@pytest.mark.parametrize(("work", "status"), [("pass", "fail"), ("while True: pass", "pass")])
def test_a_thread_excuses_a_write_to_python_state_only_if_it_has_run(verdict, work, status):
    script = f"""
import threading, time
def other():
    {work}
    time.sleep(999)
threading.Thread(target=other, daemon=True).start()
time.sleep(0.2)
log = []
def backend(graph, inputs):
    return lambda *args: (log.append(1), time.sleep(0.1), graph(*args))[-1]
torch.compile(lambda x, log: x + 1, backend=backend)(torch.ones(2), log)
"""
    trial = verdict(script).trial
    assert trial.status == status, trial
    assert status == "fail" or "another thread may have made" in trial.coverage.uncompared[0]


def test_a_hook_that_torch_lacks_shows(request_for, session):
    quick = request_for("torch.compile(lambda x: x @ x)(torch.eye(9))")
    no_zones = quick.varied("no zones", Setup("del torch._C._dynamo.guards._empty_strided_cpu"))
    unasked = "torch._inductor.compiler_bisector.CompilerBisector.disable_subsystem = lambda *_: False"
    for request in (no_zones, quick.varied("no steps", SteerSteps(), Setup(unasked))):
        trial = session.oracle.ask(request).trial
        assert trial.status == "inconclusive" and "this torch lacks" in trial.reason, trial
