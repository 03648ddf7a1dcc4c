"""The command line, as a user meets it."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import jsonschema
import pytest
from support import CASES, ROOT, pinned, planted
from uv import find_uv_bin

from compilecheck import Report

SCENARIO = """
import torch
from compilecheck import Case
from compilecheck import Param
from compilecheck import scenario

@scenario
def one(n=Param(4, range=(1, 8))):
    return Case(torch.sin, torch.ones(n))

@scenario
def two(n=3):
    return Case(torch.cos, torch.ones(n))
"""


@pinned
def test_the_main_job(cli):
    swept = cli("sweep", "cumprod", "-p", "dim=8192,8193", "-p", "dtype=float32", "--gpu-profile", "h100", NO_COLOR="1")
    assert swept.code == 1 and "\x1b" not in swept.out and max(map(len, swept.out.splitlines())) <= 80
    for row in ("cumprod forward pass pass", "cumprod backward pass FAIL A", "cumsum backward pass pass"):
        assert row in swept.text
    assert "Inductor codegen, backward" in swept.text and "simulated h100" in swept.text
    (saved,) = Path("reports").glob("sweep-cumprod-*.json")
    jsonschema.validate(json.loads(saved.read_text()), json.loads((ROOT / "docs" / "report.schema.json").read_text()))

    found = cli("bisect", "--dim", "--gpu-profile", "h100", "--json", "-")
    (boundary,) = found.report["boundaries"]
    assert (found.code, boundary["passing"], boundary["failing"]) == (0, 8192, 8193)
    assert boundary["cause"]["source"] == "if reduction_numel_hint <= 8192:"
    assert sorted(trial["params"]["dim"] for trial in found.report["trials"] if trial["fresh"]) == [8192, 8193]
    assert "from the latest run" in found.err


@pinned
@pytest.mark.long
def test_a_profile_sets_the_batch_limit(cli):
    found = cli("bisect", "scan_reduce", "--dim", "batch=1:1024", "--gpu-profile", "t4", "--json", "-").report
    assert [(each["failing"], each["passing"]) for each in found["boundaries"]] == [(79, 80)]
    assert "2 * num_sm" in found["boundaries"][0]["cause"]["source"]


@pinned
def test_the_readmes_training_command(cli):
    shown = re.search(r"\$ compilecheck (check .*)\n([^`]*)", (ROOT / "README.md").read_text())
    shutil.copytree(CASES / "programs" / "trainer", ".", dirs_exist_ok=True)
    run = cli(*shown[1].split(), PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    assert run.code == 1 and run.out.startswith(shown[2]), run.out


# The decomposition fails at once, and no size or kernel has to be tried.
BLEND = """
import torch
ends = torch.tensor(False), torch.tensor(True)
torch.compile(lambda off, on, amount: torch.lerp(off, on, amount))(*ends, torch.tensor(0.75))
"""


@pytest.mark.parametrize(
    ("program", "target", "error"),
    [
        pytest.param(BLEND, ["--", sys.executable, "model.py"], "Subtraction", marks=pinned, id="command"),
        pytest.param(
            "import torch" + planted("len(y) > 6", "1 / 0").replace("n = 20", "n = 7"),
            ["model.py", "--"],
            "ZeroDivisionError",
            marks=pytest.mark.long,
            id="script",
        ),
    ],
)
def test_triage_writes_a_reproducer_and_a_cure_without_private_details(cli, tmp_path, program, target, error):
    Path("model.py").write_text(program)
    variables = {"SECRET_TOKEN": "hunter2", "MY_TORCH_PROJECT": "codename\nkestrel", "LOGNAME": "jkowalska"}
    run = cli("triage", "-o", "out", *target, "--hf-token", "t0p-s3cret", USER="jkowalska", **variables)
    names = {path.name for path in Path("out").iterdir()}
    assert run.code == 0 and {"issue.md", "repro.py", "report.json", "collect_env.txt", "torch_trace"} <= names, run.out
    assert Report.load("out/report.json").workarounds[0].on_program
    issue = Path("out/issue.md").read_text()
    assert all(text in issue for text in ("Describe the bug", "### Error logs", "### Versions", error)), issue
    everything = "".join(path.read_text() for path in Path("out").rglob("*") if path.is_file())
    private = (str(tmp_path), "hunter2", "jkowalska", sys.prefix, "t0p-s3cret", "MY_TORCH_PROJECT", "kestrel")
    assert [word for word in private if word in everything] == []


@pytest.mark.parametrize(("ending", "message"), [("", "add :NAME"), ("oops", "does not import: NameError")])
def test_a_scenario_file_that_cannot_be_run_as_it_is(cli, ending, message):
    Path("several.py").write_text(SCENARIO + ending)
    run = cli("check", "several.py")
    assert run.code == 2 and message in run.err and "Traceback" not in run.err + run.out


def test_list(cli):
    Path("several.py").write_text(SCENARIO)
    assert "several.py:one (CPU) n 4; range 1:8 several.py:two" in cli("list", "several.py").text


def test_doctor_names_the_fix(cli):
    for name in ("pytorch_triton-3.5.0.dist-info", "triton-3.4.0.dist-info"):
        Path(name).mkdir()
        Path(name, "METADATA").write_text(f"Name: {name.partition('-')[0]}\nVersion: 3\n")
    run = cli("doctor", "--json", "-", CXX="/no/compiler", PYTHONPATH=".")
    checks = {check["name"]: check for check in run.report["checks"]}
    assert run.code == 1 and checks["torch"]["status"] == "ok"
    assert "pip uninstall" in checks["triton"]["fix"] and "g++" in checks["C++ compiler"]["fix"]
    assert run.report["notes"] == []


def test_help_imports_neither_torch_nor_pandas():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "compilecheck", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "bisect" in done.stdout and "typer" in imported and not {"torch", "pandas"} & imported


def test_a_narrow_terminal_keeps_the_names_of_options_whole(cli):
    assert "--workarounds" in cli("bisect", "--help", COLUMNS="30").out


def test_help_does_not_say_that_a_switch_takes_a_value(cli):
    switches = [line for line in cli("bisect", "--help").out.splitlines() if "<bool>" in line]
    assert all("--help" in line for line in switches)


def test_shell_completion(cli):
    run = cli(_COMPILECHECK_COMPLETE="complete_bash", COMP_WORDS="compilecheck sweep cum", COMP_CWORD="2")
    assert run.out.split() == ["cumprod"]


def test_the_wheel_ships_the_scenarios_under_our_name(tmp_path):
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "tests", "reports", "build", "*.egg-info"))
    subprocess.run([find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", "dist", "source"], check=True)
    names = zipfile.ZipFile(next(Path("dist").glob("*.whl"))).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"compilecheck"}
    sources = [*(ROOT / "compilecheck").rglob("*.*"), *(ROOT / "scenarios").glob("*.py")]
    expected = {
        str(path.relative_to(ROOT)).replace("scenarios/", "compilecheck/_scenarios/")
        for path in sources
        if path.suffix != ".pyc"
    }
    assert expected <= set(names)
