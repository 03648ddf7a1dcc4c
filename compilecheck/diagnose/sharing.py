"""Writes the folder of a `triage`, which is meant to leave this machine."""

from collections.abc import Mapping
from pathlib import Path

from compilecheck import folders
from compilecheck.reduction import arguments
from compilecheck.render import issue
from compilecheck.render.scrub import scrub
from compilecheck.report.model import Report
from compilecheck.targets.command import Command
from compilecheck.targets.target import SourceFile, Target


def files_in(folder: Path) -> list[Path]:
    """Those that a triage may replace."""
    names = ("report.json", "repro.py", "smaller.py", "issue.md")
    return [*(folder / name for name in names), *folder.glob("generated/*.py")]


def _private_folders(target: Target) -> list[Path]:
    """Those of the program. A command's other arguments are withheld whole."""
    if isinstance(target, Command):
        code = [target.words[0], *(word for word in target.words if word.endswith((".py", ".sh")))]
        return [Path(word).parent for word in code if Path(word).is_absolute()]
    return [target.path.parent] if isinstance(target, SourceFile) else []


def write_folder(folder: Path, report: Report, files: Mapping[str, str], target: Target) -> Report:
    """Returns the report as it was saved there: without secrets, local paths or the values of arguments."""
    private = _private_folders(target)
    code = "".join(text for name, text in files.items() if name.endswith(".py"))
    args = target.words if isinstance(target, Command) else target.args
    withhold = arguments.withholding(args, isinstance(target, Command), code)

    def clean(text: str) -> str:
        return scrub(withhold(text), private)

    is_for_pytorch = bool(report.failures) and report.failures[0].fault not in ("program", "cache")
    if is_for_pytorch:
        report.notes.append(f"Wrote {folder / 'issue.md'} and its attachments. Nothing was posted.")
    elif report.failures:
        report.notes.append(f"No issue for PyTorch was drafted, because the fault is the {report.failures[0].fault}'s.")
    written = {*files, "report.json", *(["issue.md"] if is_for_pytorch else [])}
    present = (str(path.relative_to(folder)) for path in files_in(folder) if path.exists())
    if earlier := sorted(set(present) - written):  # the user may have edited them, so they stay
        report.notes.append(f"These files in {folder} are from an earlier run: {', '.join(earlier)}.")
    shared = report.savable(clean)
    texts = {name: clean(text) for name, text in files.items()}
    if is_for_pytorch:
        texts["issue.md"] = scrub(issue.draft(shared, texts.get("collect_env.txt")), private)
    texts["report.json"] = shared.as_json(indent=2) + "\n"
    for name, text in texts.items():
        folders.write_atomically(folder / name, text)
    return shared
