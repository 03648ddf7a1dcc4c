"""What a triage does side by side, and the trials that it spares. The workers are made up; all else is real."""

import re
from pathlib import Path

import pytest
from made_up import PASSES, crashes, traceback

import compilecheck
from compilecheck.diagnose import terms
from compilecheck.diagnose.finding import establish
from compilecheck.diagnose.session import Session
from compilecheck.protocol.answers import Exited
from compilecheck.protocol.attempt import Attempt, Process
from compilecheck.protocol.jobs import RunPlain
from compilecheck.protocol.outcomes import Finished
from compilecheck.protocol.probes import Setup, SteerSteps, Step
from compilecheck.report.build import Run
from compilecheck.report.searches import Search
from compilecheck.running.runner import LocalRunner
from compilecheck.settings import Settings

SCRIPT = "import torch\nn = 20\ntorch.compile(torch.sin)(torch.ones(n))\n"


def fails_from_ten(job):
    size = re.search(r"n = (\d+)", job.program.source.text)
    return crashes() if size and int(size[1]) >= 10 else PASSES


@pytest.fixture
def plain_python(workers, monkeypatch):
    def install(events_of, run_plain):
        Path("s.py").write_text(SCRIPT)
        workers(events_of)
        other = LocalRunner.run

        def run(runner, spec, task, fresh, cancel):
            return run_plain(cancel) if isinstance(task, RunPlain) else other(runner, spec, task, fresh, cancel)

        monkeypatch.setattr(LocalRunner, "run", run)

    return install


@pytest.mark.parametrize(("fails_plainly", "name"), [(True, "repro.py"), (False, "smaller.py")])
def test_a_script_is_a_reproducer_only_if_plain_python_fails_on_it(cli, plain_python, fails_plainly, name):
    def run_plain(_cancel):
        return Attempt([Process([Exited(fails_plainly)])], output=traceback("KeyError: 'lowering'") * fails_plainly)

    plain_python(fails_from_ten, run_plain)
    report = cli("triage", "s.py", "-o", "out", "--jobs", "2", "--json", "-").report
    assert report["complete"] and bool(report["reduction"]["verified"]) == fails_plainly
    assert [path.name for path in Path("out").glob("*.py")] == [name] == [report["reduction"]["path"]]
    assert ("```python\nimport torch" in Path("out/issue.md").read_text()) == fails_plainly


def test_only_the_sizes_that_matter_are_searched_and_the_others_are_listed(cli, workers):
    def events_of(job):
        sizes = {name: int(value) for name, value in re.findall(r"(\w) = (\d+)", job.program.source.text)}
        return crashes() if sizes["b"] >= 20 and sizes["c"] != 32 else PASSES

    Path("s.py").write_text("import torch\na = 20\nb = 20\nc = 20\ntorch.compile(torch.sin)(torch.ones(a, b, c))\n")
    workers(events_of)
    report = cli("bisect", "s.py", "--dim", "--json", "-").report
    assert [each["param"] for each in report["searches"]] == ["b", "c"]
    assert [(each["param"], each["matters"]) for each in report["scope"]] == [("a", False)]
    assert {1, 10, 19, 20, 21, 32} < set(report["scope"][0]["failing"])


@pytest.mark.parametrize("window", [3, 5, 6, 7])
def test_a_size_matters_if_only_the_multiples_of_a_window_pass(cli, workers, window):
    def events_of(job):
        return crashes() if int(re.search(r"b = (\d+)", job.program.source.text)[1]) % window else PASSES

    Path("s.py").write_text("import torch\na = 2\nb = 2\ntorch.compile(torch.sin)(torch.ones(a, b))\n")
    workers(events_of)
    report = cli("bisect", "s.py", "--dim", "--json", "-").report
    assert [each["text"] for each in report["rules"]] == [f"b % {window} != 0"]


def test_an_interruption_of_the_check_leaves_no_reproducer(cli, plain_python):
    def run_plain(_cancel):
        raise KeyboardInterrupt

    plain_python(fails_from_ten, run_plain)
    assert cli("triage", "s.py", "-o", "out", "--jobs", "2").code == 130
    assert [path.name for path in Path("out").glob("*.py")] == ["smaller.py"]


@pytest.mark.parametrize(
    ("mended_by", "found", "tried_singly"),
    [(["aten.sin"], 1, False), (["aten.sin", "max_fusion_size"], 2, True), (["max_fusion_size"], 1, True)],
)
def test_settings_are_passed_over_only_if_a_workaround_is_known_and_all_together_fail(
    cli, workers, mended_by, found, tried_singly
):
    def events_of(job):
        code = "".join(probe.code for probe in job.probes if isinstance(probe, Setup))
        if job.overrides.backend not in (None, "inductor") or any(word in code for word in mended_by):
            return PASSES
        return [Step("lowerings", "aten.sin.default"), *crashes()]

    Path("s.py").write_text(SCRIPT)
    workers(events_of)
    report = cli("bisect", "s.py", "--workarounds", "--json", "-").report
    assert len(report["workarounds"]) == found
    assert ("pattern_matcher=False" in [trial["variation"] for trial in report["trials"]]) == tried_singly


def test_a_backend_that_passes_is_proved_before_settings_that_fail_together(cli, workers):
    Path("s.py").write_text(SCRIPT)
    workers(lambda job: crashes() if job.overrides.backend in (None, "inductor") else PASSES)
    report = cli("bisect", "s.py", "--workarounds", "--json", "-").report
    tried = [trial["variation"] for trial in report["trials"]]
    assert [each["title"] for each in report["workarounds"]] == ["backend=aot_eager_decomp_partition"]
    assert tried.index("backend=aot_eager_decomp_partition, on the program") < tried.index("pattern_matcher=False")


def test_the_operator_that_the_search_for_the_stage_finds_goes_into_the_headline(cli, workers):
    stack = f'File "{Path("s.py").resolve()}", line 3, in f\n    return x.sin()\n'
    steps = [Step("lowerings", "aten.cos.default"), Step("lowerings", "aten.sin.default", "forward", stack)]

    def events_of(job):
        is_cut = any(isinstance(probe, SteerSteps) and probe.subsystem for probe in job.probes)
        return PASSES if is_cut or job.overrides.backend not in (None, "inductor") else [*steps, *crashes()]

    Path("s.py").write_text(SCRIPT)
    workers(events_of)
    first, second, *_ = cli("bisect", "s.py", "--stage").out.splitlines()
    assert first.startswith("FAIL  KeyError from aten.sin in") and second.strip() == "in s.py:3"


def test_a_triage_that_its_budget_cut_short_has_no_verdict(cli, plain_python):
    plain_python(fails_from_ten, lambda _: Attempt([Process([Exited(0)])]))
    run = cli("triage", "s.py", "-o", "out", "--max-trials", "3", "--json", "-")
    assert (run.code, run.report["complete"]) == (3, False)


def test_the_cure_is_found_before_any_log_is_collected_or_size_is_searched(cli, plain_python):
    jobs = []

    def events_of(job):
        jobs.append(job)
        return PASSES if "capture_scalar" in repr(job.probes) else fails_from_ten(job)

    plain_python(events_of, lambda _: Attempt([Process([Exited(0)])]))
    run = cli("triage", "s.py", "-o", "out")
    probes = [repr(job.probes) for job in jobs]
    assert max(n for n, each in enumerate(probes) if "Setup" in each) < probes.index("(KeepArtifacts(),)")
    assert "\ntorch._dynamo.config.capture_scalar_outputs = True\n" in run.out


@pytest.mark.parametrize(("on_program", "offered"), [(PASSES, [True]), (crashes(), []), ([Finished()], [False])])
def test_a_cure_counts_as_proved_only_if_the_program_itself_passes(cli, plain_python, on_program, offered):
    def events_of(job):
        if "capture_scalar" not in repr(job.probes):
            return fails_from_ten(job)
        return on_program if job.program.source.path.endswith("s.py") else PASSES

    plain_python(events_of, lambda _: Attempt([Process([Exited(0)])]))
    report = cli("triage", "s.py", "-o", "out", "--json", "-").report
    assert [each["on_program"] for each in report["workarounds"]] == offered


@pytest.mark.parametrize(("decides", "term"), [("length", "length"), ("steps", "--steps"), ("nothing", None)])
def test_a_size_gets_the_name_of_what_has_the_same_edge_in_the_program(workers, decides, term):
    def events_of(job):
        source = job.program.source
        sizes = {"steps": source.args[1], "nothing": 20, **dict(re.findall(r"(\w+) = (\d+)", source.text))}
        return crashes() if int(sizes[decides]) >= 10 else PASSES

    Path("s.py").write_text("batch = 20\nlength = 20\n")
    workers(events_of)
    with Session(Run("triage"), Settings()) as session:
        found = establish(session, session.open("s.py", {}, ["--steps", "20"])).answer
        seen = {1: "pass", 9: "pass", 10: found.signature, 64: found.signature}
        search = Search(param="x_dim1", low=1, high=64, stopped="", seen=seen)
        terms.trace(session, found, {"x_dim0": 20, "x_dim1": 20}, [search])
    assert search.in_program == term


@pytest.mark.parametrize(
    ("fails", "names"),
    [
        (lambda rows, columns: rows >= 10 and columns >= 15, ["rows", "columns"]),
        (lambda rows, columns: rows >= 10 and rows != 14, [None, None]),  # rows has both edges
        (lambda rows, columns: rows >= 15, [None, None]),  # and here one edge hides the other
    ],
)
def test_one_name_never_stands_for_two_sizes(workers, fails, names):
    def events_of(job):
        return crashes() if fails(*map(int, re.findall(r"\d+", job.program.source.text))) else PASSES

    Path("s.py").write_text("rows = 20\ncolumns = 20\n")
    workers(events_of)
    with Session(Run("triage"), Settings()) as session:
        found = establish(session, session.open("s.py", {}, [])).answer
        searches = [
            Search(param=param, low=1, high=64, stopped="", seen={edge - 1: "pass", edge: found.signature})
            for param, edge in [("x_dim0", 10), ("x_dim1", 15)]
        ]
        terms.trace(session, found, {"x_dim0": 20, "x_dim1": 20}, searches)
    assert [search.in_program for search in searches] == names


def test_reduce_and_triage_as_functions(plain_python):
    output = traceback("KeyError: 'lowering'")
    plain_python(fails_from_ten, lambda _: Attempt([Process([Exited(1)])], output=output))
    reduction = compilecheck.reduce("s.py").reduction
    assert reduction.verified and "n = 10" in reduction.source and compilecheck.triage("s.py").exit_code == 0
    assert [path.name for path in Path().iterdir()] == ["s.py"]
    assert compilecheck.triage("s.py", output="bug").reduction.source == Path("bug/repro.py").read_text()
    with pytest.raises(compilecheck.UsageError, match="an input is never changed"):
        compilecheck.triage("bug/repro.py", output="bug")
