"""`doctor`: is this machine fit to run?"""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compilecheck import folders, machine
from compilecheck.diagnose.session import Session
from compilecheck.errors import UsageError
from compilecheck.protocol.answers import Examined, Installed
from compilecheck.protocol.devices import Card
from compilecheck.protocol.jobs import Examine, Identify
from compilecheck.report.model import Check
from compilecheck.report.result import Result
from compilecheck.running import placement, profiles
from compilecheck.running.request import Request
from compilecheck.targets import reading
from compilecheck.targets.target import Target

_ENOUGH_DISK = 10 << 30
_SCRIPT = "import torch\ntorch.compile(lambda x: x.sin() + 1)(torch.ones(64, device={device!r}))\n"


@dataclass
class Checks:
    checks: list[Check] = field(default_factory=list)


def examine(session: Session, save_profile: Path | None) -> Result[Checks]:
    with session.step("the checks", Checks()) as result:
        _examine(session, save_profile, result.answer.checks)
    result.conclusion = "found" if any(check.status == "problem" for check in result.answer.checks) else "nothing"
    return result


def _examine(session: Session, save_profile: Path | None, checks: list[Check]) -> None:
    with session.places.on(_smoke_test("cpu"), replace(session.settings, device="cpu")) as (target, where):
        build = placement.ask(session.runner, where.spec.python, Identify(), Installed)
        found = placement.ask(session.runner, where.spec.python, Examine(), Examined)
        checks.append(Check(name="torch", status="ok", text=f"{found.torch} on Python {build.python}"))
        checks += [_triton(build.tritons, found.triton_error), _compiler(found), _gpu(build, found.cards)]
        checks += [_disk("cache disk", folders.cache()), _disk("temporary disk", Path(tempfile.gettempdir()))]
        if save_profile:
            if not found.cards:
                raise UsageError(
                    "--save-profile reads a real card, and torch sees none here. Run it on the GPU machine."
                )
            folders.write_atomically(save_profile, json.dumps(found.cards[0], indent=2) + "\n")
            session.note(f"Saved {save_profile}. Use it on any machine with --gpu-profile {save_profile}.")
        checks.append(_compiles(session, Request(target, where)))
    if not found.triton_error:
        settings = session.settings
        if not found.cards and settings.device == "auto":
            # Asked for by name, so that no note tells the user that their target names CUDA.
            settings = replace(settings, gpu_profile=settings.gpu_profile or profiles.DEFAULT)
        with session.places.on(_smoke_test("cuda"), settings) as (target, where):
            checks.append(_compiles(session, Request(target, where)))


def _smoke_test(device: str) -> Target:
    return reading.from_source("a small function", folders.cache() / "doctor.py", _SCRIPT.format(device=device))


def _compiles(session: Session, request: Request) -> Check:
    verdict = session.oracle.ask(request.unlisted())
    name = f"compile ({request.place.environment.place})"
    if verdict.trial.status == "pass":
        return Check(name=name, status="ok", text="a small function compiles")
    problem = f"{verdict.failure.exception}: {verdict.failure.message}" if verdict.failure else verdict.trial.reason
    return Check(name=name, status="problem", text=str(problem), fix="Mend the problems above, or reinstall torch.")


def _triton(installed: Mapping[str, str], error: str | None) -> Check:
    text = ", ".join(f"{name} {version}" for name, version in installed.items())
    if len(installed) > 1:
        fix = "pip uninstall -y triton pytorch-triton, then reinstall torch, which brings the right one."
        return Check(name="triton", status="problem", text=f"two packages overwrite each other: {text}", fix=fix)
    if error and installed:
        return Check(name="triton", status="problem", text=f"{text} does not import: {error}", fix="Reinstall torch.")
    if error:
        return Check(name="triton", status="note", text="not installed; CUDA targets need it", fix="pip install triton")
    return Check(name="triton", status="ok", text=text)


def _compiler(found: Examined) -> Check:
    if not found.compiler:
        return Check(
            name="C++ compiler", status="problem", text="not found", fix="Install g++, or point CXX at a compiler."
        )
    if not found.python_headers:
        return Check(name="C++ compiler", status="problem", text="Python.h is missing", fix="Install python3-dev.")
    if not found.setuptools:
        text = "Inductor needs setuptools to call it"
        return Check(name="C++ compiler", status="problem", text=text, fix="pip install setuptools")
    return Check(name="C++ compiler", status="ok", text=found.compiler)


def _gpu(build: Installed, cards: Sequence[Card]) -> Check:
    if cards:
        return Check(name="GPU", status="ok", text=", ".join(str(card["name"]) for card in cards))
    if not machine.gpus():
        return Check(name="GPU", status="note", text="none; CUDA targets run on a simulated GPU")
    fix = (
        "Update the driver, or install a torch built for its CUDA." if build.cuda else "Install a CUDA build of torch."
    )
    return Check(name="GPU", status="problem", text="nvidia-smi shows a card that this torch cannot use", fix=fix)


def _disk(name: str, folder: Path) -> Check:
    free = shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
    text = f"{free / 2**30:.0f} GiB free in {folder}"
    if free >= _ENOUGH_DISK:
        return Check(name=name, status="ok", text=text)
    fix = "A torch environment takes about 6 GB. Run compilecheck env prune, or set COMPILECHECK_CACHE and TMPDIR."
    return Check(name=name, status="note" if free > 1 << 30 else "problem", text=text, fix=fix)
