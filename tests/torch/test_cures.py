"""A workaround works for the person who needs it: in their program, on their cache. `make cures` runs them all."""

import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from plain import run_plain
from support import CASES, TORCH, pinned
from test_corpus import BUGS, RELEASES

from compilecheck.diagnose import cures, reduce, stage, workarounds
from compilecheck.diagnose.finding import establish
from compilecheck.diagnose.proof import Proof

WRONG_VALUES = [
    name
    for name, (shows, kind, _) in BUGS.items()
    if kind == "mismatch" and TORCH in RELEASES and shows[RELEASES.index(TORCH)] == "F"
]
MODEL = """
    class Smallest(torch.nn.Module):
        def forward(self, x):
            return x.min()

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.smallest = Smallest()

        def forward(self, x):
            return self.smallest(x + 1)

    torch.compile(Model())(torch.full((100,), 5, dtype=torch.uint8))
"""


@pytest.fixture(autouse=True)
def private_folder(session, tmp_path_factory):
    session.oracle.culprits.record_in = str(tmp_path_factory.mktemp("recordings"))


@pytest.mark.long
@pytest.mark.parametrize("name", WRONG_VALUES)
def test_the_first_workaround_mends_plain_python_on_the_same_cache(session, request_for, name):
    path = CASES / "cpu" / f"{name}.py"
    found = establish(session, request_for(path)).answer
    first = workarounds.search(session, found, stage.ablate(session, found).answer).answer.workarounds[0]
    print(first)
    assert first.on_program and first.on_bad_cache and first.cost

    def outcome(pasted="", compiler=True):
        done = run_plain(f"{pasted}\nimport torch\ntorch.manual_seed(0)\n{path.read_text()}", compiler)
        return done.returncode, done.stdout

    right = outcome(compiler=False)
    assert right[0] == 0 and outcome() != right
    assert outcome(first.code) == right


@pinned
@pytest.mark.long
def test_a_command_gets_the_lines_before_it_builds_its_model(cli):
    Path("train.py").write_text("import torch\n" + textwrap.dedent(MODEL))
    offered = cli("bisect", "--workarounds", "--json", "-", "--", sys.executable, "train.py").report["workarounds"]
    assert offered[1]["title"] == "leave Smallest uncompiled" and all(each["on_bad_cache"] for each in offered)


@pinned
def test_lines_that_leave_the_key_of_the_cache_as_it_was_are_no_cure(session, request_for):
    found = establish(session, request_for(MODEL)).answer
    proof, cure = Proof(session, found), cures.in_aten([found.failure.location.operator])
    untagged = replace(cure, code=cure.code.rpartition("\n")[0])
    module = cures.uncompiled(found.failure.location.module_class)
    assert [proof.run(each).trial.status for each in (untagged, cure, module)] == ["fail", "pass", "pass"]


@pinned
@pytest.mark.long
def test_a_bug_that_needs_a_modules_own_weights_gets_a_place_a_reproducer_and_a_cure(session, request_for):
    script = """
        model = torch.nn.Sequential(torch.nn.utils.spectral_norm(torch.nn.Linear(4, 4)))
        torch.compile(model)(torch.rand(3, 4)).square().mean().backward()
    """
    found = establish(session, request_for(script)).answer
    assert (found.failure.fault, found.failure.location.module_class) == ("torch", "Linear")
    reduction = reduce.reduce(session, found).answer.reduction
    assert reduction.verified and reduction.lines <= 25 and "torch.nn.Parameter" in reduction.source
    first = workarounds.search(session, found, stage.ablate(session, found).answer).answer.workarounds[0]
    assert first.title == "treat_parameters_as_free_to_save=False" and first.on_bad_cache


@pytest.mark.long
def test_a_function_of_a_library_that_dynamo_fails_in_is_left_uncompiled(cli, tmp_path, monkeypatch):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "metrics.py").write_text(
        "import torch\n\n"
        "class Logs:\n"
        "    def log(self, value):\n"
        "        self.last = value.view(7) if torch.compiler.is_dynamo_compiling() else value\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(packages))
    script = """
        import metrics

        class Model(metrics.Logs):
            def step(self, x):
                self.log(loss := x.cos().sum())
                return loss

        print(torch.compile(Model().step, backend="eager")(torch.zeros(3)))
    """
    Path("train.py").write_text(script := "import torch\n" + textwrap.dedent(script))
    (cure,) = cli("bisect", "train.py", "--workarounds", "--json", "-").report["workarounds"]
    assert cure["title"] == "leave Logs.log uncompiled" and cure["on_program"]
    assert run_plain(script).returncode and run_plain(f"{cure['code']}\n{script}").stdout == "tensor(3.)\n"
