"""`list`: targets with their parameters."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from compilecheck.errors import UsageError
from compilecheck.running import placement
from compilecheck.running.runner import LocalRunner
from compilecheck.settings import Settings
from compilecheck.targets import reading
from compilecheck.targets.built_in import built_in_names
from compilecheck.targets.posted.target import Posted
from compilecheck.targets.scenario import Scenario
from compilecheck.targets.target import Target


def targets(settings: Settings, name: str | None) -> list[Target]:
    """The built-in scenarios, or what one file holds."""
    runner, python = LocalRunner(), placement.interpreter(settings.python)

    def described(name: str) -> list[Target]:
        target = reading.read(name)
        if isinstance(target, Posted):
            if not target.meant:
                raise UsageError(f"No program was found in {name}.")
            return [*target.meant]
        if not isinstance(target, Scenario):
            return [target]
        try:
            found = placement.describe(runner, python, target, settings)
        except placement.DoesNotImport as error:
            if name not in built_in_names():
                raise
            return [replace(target, summary=str(error))]  # such as a CPU build without Triton
        names = [target.function] if target.function else list(found)
        suffix = len(names) > 1
        return [
            replace(target, function=each, name=f"{name}:{each}" if suffix else name).described(found) for each in names
        ]

    with ThreadPoolExecutor(runner.jobs) as pool:
        return [target for group in pool.map(described, [name] if name else built_in_names()) for target in group]
