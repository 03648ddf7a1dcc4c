"""What CI systems get from the action, from a suite and from the reports."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import yaml
from junitparser import JUnitXml
from support import FORMAT_1, ROOT

from compilecheck import Report
from compilecheck.render import tables
from compilecheck.report.model import Change


def run_action(program, options=""):
    """Its shell steps after the install, as GitHub runs them, with `program` in the place of compilecheck."""
    programs = Path("temp/compilecheck/bin").absolute()
    programs.mkdir(parents=True)
    (programs / "python").symlink_to(sys.executable)
    (programs / "compilecheck").write_text(f"#!{sys.executable}\nimport json, sys\n{program}")
    (programs / "compilecheck").chmod(0o755)
    variables = os.environ | {"RUNNER_TEMP": str(programs.parents[1]), "OPTIONS": options}
    code = 0
    for step in [each for each in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"] if "run" in each][
        1:
    ]:
        if not code or step.get("if") == "always()":
            code = subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=variables).returncode or code
    return code


def test_the_action_reads_options_as_they_are_typed_in_a_workflow():
    options = "--device cuda\n--with 'timm >= 1' \\\n  --with $HOME*\n"
    assert run_action("json.dump(sys.argv[4:], open('words', 'w'))", options) == 0
    assert json.loads(Path("words").read_text()) == ["--device", "cuda", "--with", "timm >= 1", "--with", "$HOME*"]


def write_last_night():
    Path("compilecheck-reports").mkdir()
    for suffix in ("json", "html", "xml"):
        Path(f"compilecheck-reports/nightly.{suffix}").write_text("last night")


def test_the_action_leaves_no_old_report_to_upload():
    write_last_night()
    assert run_action("sys.exit(2)") == 2 and not os.listdir("compilecheck-reports")


def test_the_action_keeps_the_report_of_a_night_that_failed():
    write_last_night()
    program = "assert open(sys.argv[3] + '/nightly.json').read() == 'last night'\n"
    program += "for end in ('html', 'json'): open(f'{sys.argv[3]}/nightly.{end}', 'w').write('tonight')\nsys.exit(1)"
    assert run_action(program) == 1 and Path("compilecheck-reports/nightly.json").read_text() == "tonight"


def test_no_two_junit_cases_share_a_name():
    report = Report.load(FORMAT_1 / "sweep.json")
    for trial in report.trials:
        trial.params = {"n": 1}
    (suite,) = JUnitXml.fromstring(tables.junit(report).encode())
    assert len({(case.classname, case.name) for case in suite}) == len(report.trials) > 2


def test_the_annotations_that_github_keeps_show_each_failure_and_count_the_rest():
    report = Report.load(FORMAT_1 / "sweep.json")
    signatures = ["common"] * 30 + ["rare"]
    report.changes = [
        Change(subject=f"n={n}", change="new", before="pass", after=after, worse=True)
        for n, after in enumerate(signatures)
    ]
    lines = tables.annotations(report)
    assert len(lines) == 9 and any("rare" in line for line in lines) and "23 more" in lines[-1]


def installs_of(target, torch):
    command = ["make", "--dry-run", "--always-make", "-C", ROOT, target, f"TORCH={torch}"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return "\n".join(line for line in lines if "uv pip install" in line)


def test_the_workflow_tests_three_torches_and_the_long_tests_every_week():
    workflow = yaml.safe_load((ROOT / ".github/workflows/test.yml").read_text())
    (job,) = workflow["jobs"].values()
    assert workflow[True]["schedule"]  # YAML reads the key `on` as true
    oldest, pinned, newest = (installs_of("long", each["torch"]) for each in job["strategy"]["matrix"]["include"])
    assert "torch==2.9.1" in oldest and "--upgrade-package=torch" in newest
    assert "--constraint" in pinned and "[stacks]" in pinned


def test_no_make_target_puts_the_pinned_torch_in_place_of_another():
    targets = re.search(r"^\.PHONY: (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1].split()
    for target in targets:
        assert all("torch==2.9.1" in line for line in installs_of(target, "2.9.1").splitlines()), target
