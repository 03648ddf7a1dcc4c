"""A small separate project, made of the manual's own examples."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from support import ROOT

from compilecheck.cli.main import app, with_bare_dim
from compilecheck.verdicts.catalogue import Catalogue

DOCS = ROOT / "docs"
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *DOCS.rglob("*.md")]}


@pytest.fixture
def project():
    for page in PAGES.values():
        for text, name in re.findall(r"```\w+\n(# ([\w-]+\.(?:py|toml))\n.*?)```", page, re.DOTALL):
            Path(name).write_text(text)


def python(*words):
    return subprocess.run([sys.executable, *words], capture_output=True, text=True)


def test_the_api(project):
    done = python("explore.py")
    assert done.returncode == 0 and done.stdout.count("pass") == 2, done.stderr


def test_the_catalogue_entry(project):
    assert Catalogue().named("odd-widths").workaround


def test_the_suite(project, cli):
    assert cli("nightly", "--update-baseline", "--backend", "eager").code == 0
    assert "scenario_norm.py dtype=float32 width=7 [CPU]" in Path("reports/baseline.json").read_text()


FURTHER_SCENARIOS = """
@scenario(expect="00000000")
def other():
    return Case(lambda x: x.softmax(0), torch.ones(6, dtype=torch.int64))

@scenario(expect="6225bdb0")
def fixed():
    return Case(torch.sin, torch.ones(6), backend="eager")
"""


def test_the_plugin(project):
    with open("scenario_softmax.py", "a") as example:
        example.write(FURTHER_SCENARIOS)
    out = python("-m", "pytest", "--ignore", "scenario_norm.py").stdout
    assert "2 failed, 1 passed, 1 xfailed" in out, out
    assert "Fixed: the expected failure" in out and "Expected 00000000, but got another failure" in out


def test_the_plugin_costs_nothing_when_unused():
    check = "import sys\ndef test_it():\n    assert not {'torch', 'pydantic', 'rich'} & set(sys.modules)"
    Path("test_plain.py").write_text(check)
    done = python("-m", "pytest")
    assert done.returncode == 0 and "compilecheck" in done.stdout


def test_every_command_shown_parses_and_every_option_is_described():
    commands = typer.main.get_command(app).commands
    shown = [line for page in PAGES.values() for line in re.findall(r"(?:^|`)compilecheck ([a-z][^`\n]*)", page, re.M)]
    lines = [shlex.split(line.partition(" -- ")[0], comments=True) for line in shown]
    lines = [with_bare_dim(words) for words in lines if words[0] in commands and "--format" not in words]
    assert len(lines) > 15
    for name, *words in lines:
        commands[name].make_context(name, words)
    reference = PAGES[DOCS / "reference/commands.md"]
    described = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", reference.replace("[no-]", "")))
    for command in commands.values():
        for option in command.params:
            names = {name for name in option.opts + option.secondary_opts if name.startswith("-")}
            assert not names or names & described, names


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for path, page in PAGES.items():
        for link in re.findall(r"\]\(([^)]+)", page):
            file, _, anchor = link.partition("#")
            destination = (path.parent / file).resolve() if file else path
            assert destination.exists(), (path, link)
            assert not anchor or anchor in anchors(destination.read_text()), (path, link)


def test_pages_that_the_code_names_exist():
    for source in [*ROOT.glob("compilecheck/**/*.py"), *ROOT.glob("compilecheck/**/*.toml")]:
        for page in re.findall(r"docs/[\w/-]+\.md", source.read_text()):
            assert (ROOT / page).exists(), (source, page)
