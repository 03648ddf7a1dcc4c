"""Collects scenario files as tests: one for each point, each in a process of its own.

pytest loads this module in every run, so nothing more is imported until a scenario file is found.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

_SHARED = pytest.StashKey[Any]()
_OPTIONS: dict[str, Any] = {
    "device": str,
    "gpu-profile": str,
    "torch": str,
    "python": str,
    "max-graph-breaks": int,
    "max-recompiles": int,
    "max-compile-seconds": float,
    "max-slowdown": float,
}


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "compilecheck_files", "Scenario files to collect.", type="args", default=["scenario_*.py", "*_scenarios.py"]
    )
    group = parser.getgroup("compilecheck")
    for name, kind in _OPTIONS.items():
        group.addoption(f"--compilecheck-{name}", type=kind, help=f"As compilecheck's --{name}.")


def _is_scenario_file(path: Path, config: pytest.Config) -> bool:
    named = path.suffix == ".py" and any(path.match(pattern) for pattern in config.getini("compilecheck_files"))
    return named and b"compilecheck" in path.read_bytes()


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return ScenarioFile.from_parent(parent, path=file_path) if _is_scenario_file(file_path, parent.config) else None


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> Any:
    """pytest would import a file that is named on its command line, and torch with it."""
    return _Unimported.from_parent(parent, path=module_path) if _is_scenario_file(module_path, parent.config) else None


class _Unimported(pytest.File):
    def collect(self) -> list[pytest.Item]:
        return []


def _shared(config: pytest.Config) -> Any:
    """One session for the whole test run, so that all tests share its warm parents."""
    if _SHARED not in config.stash:
        from compilecheck.diagnose.session import Session
        from compilecheck.report.build import Run
        from compilecheck.settings import Settings

        given = {name.replace("-", "_"): config.getoption(f"--compilecheck-{name}") for name in _OPTIONS}
        exits = contextlib.ExitStack()
        config.add_cleanup(exits.close)
        settings = Settings(**{name: value for name, value in given.items() if value not in (None, "")})
        config.stash[_SHARED] = exits.enter_context(Session(Run("check"), settings))
    return config.stash[_SHARED]


class ScenarioFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from compilecheck.diagnose import listing
        from compilecheck.errors import NoVerdict, UsageError
        from compilecheck.render import phrases
        from compilecheck.targets.scenario import Scenario

        try:
            found = listing.targets(_shared(self.config).settings, str(self.path))
        except (UsageError, NoVerdict) as error:
            raise self.CollectError(str(error)) from None
        for target in (each for each in found if isinstance(each, Scenario)):
            for point in target.grid({}):
                label = phrases.point({name: value for name, value in point.items() if target.params[name].sweep})
                name = f"{target.function}[{label.replace(' ', '-')}]" if label else target.function
                yield ScenarioPoint.from_parent(self, name=name, target=target, point=point)


class ScenarioPoint(pytest.Item):
    def __init__(self, *, target: Any, point: dict[str, Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target, self.point = target, point

    def runtest(self) -> None:
        from compilecheck.render import performance, phrases

        session = _shared(self.config)
        verdict = session.oracle.ask(session.places.request_for(self.target, self.point))
        trial, failure = verdict.trial, verdict.failure
        expected = self.target.expected_at(self.point)
        if trial.status == "pass":
            if expected:
                pytest.fail(f"Fixed: the expected failure {expected} no longer shows. Remove `expect`.", pytrace=False)
            return
        if failure is None:
            pytest.fail(f"No verdict ({trial.status}): {trial.reason}", pytrace=False)
        said = f"{phrases.headline(failure)} ({phrases.where(failure)}; signature {failure.id})"
        if expected and expected in (failure.id, failure.known and failure.known.name):
            pytest.xfail(said)
        prefix = f"Expected {expected}, but got another failure: " if expected else ""
        details = performance.as_plain_text(trial) if failure.kind == "limit" else failure.traceback
        pytest.fail(f"{prefix}{said}\nReplay: {verdict.request.command()}\n\n{details}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
