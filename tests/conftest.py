import os
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import settings
from package_index import PackageIndex
from support import FORMAT_1, HOSTILE, Printed

from compilecheck import Report
from compilecheck.diagnose.session import Session
from compilecheck.report.build import Run
from compilecheck.running.oracle import Oracle
from compilecheck.running.request import Request
from compilecheck.settings import Settings
from compilecheck.targets import reading

pytest_plugins = ["pytester"]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(pytestconfig, tmp_path_factory):
    """Kept between runs, so that bytecode and the precompiled header are built once."""
    with pytest.MonkeyPatch.context() as patch:
        cache = os.environ.get("COMPILECHECK_CACHE") or str(pytestconfig.cache.mkdir("cache"))
        patch.setenv("COMPILECHECK_CACHE", cache)
        patch.setenv("PYTHONPYCACHEPREFIX", f"{cache}/bytecode")
        patch.setenv("COLUMNS", "80")
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))  # which `check` starts from
        for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "FORCE_COLOR", "PYTHONDONTWRITEBYTECODE"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli():
    def run(*words, stdin="", **variables):
        command = [sys.executable, "-m", "compilecheck", *map(str, words)]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=os.environ | variables, timeout=3000
        )
        return Printed(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def warm(private_cache):
    """One session for many tests, so that they share its warm parents."""
    with Session(Run("check"), Settings()) as session:
        yield session


@pytest.fixture
def session(warm):
    """The shared session, with nothing found yet."""
    warm.oracle.close()
    warm.run = Run("bisect")
    warm.oracle = Oracle(warm.runner)
    return warm


@pytest.fixture
def request_for(session):
    """A request for a path, or for a script's text with `import torch` put before it."""

    def make(script, args=(), params=None, **options):
        if not isinstance(script, Path):
            text, script = script, Path("script.py")
            script.write_text("import torch\n" + textwrap.dedent(text))
        request = session.places.request_for(reading.read(str(script), tuple(args)), params or {})
        return replace(request, place=replace(request.place, settings=replace(request.place.settings, **options)))

    return make


@pytest.fixture
def verdict(session, request_for):
    return lambda *args, **kwargs: session.oracle.ask(request_for(*args, **kwargs))


@pytest.fixture
def first_verdict(session, request_for):
    """A failure is neither run again nor located, which would take most of the time."""
    return lambda *args, **kwargs: session.oracle.ask(request_for(*args, **kwargs).unlisted())


@pytest.fixture
def hostile():
    report = Report.load(FORMAT_1 / "sweep.json")
    report.target = report.failures[0].message = report.failures[0].traceback = HOSTILE
    report.notes = [HOSTILE]
    for trial in report.trials:
        trial.params["label"] = trial.target = HOSTILE
    return report


@pytest.fixture
def index(tmp_path, monkeypatch):
    """An empty nightly index, which is also where every other package comes from."""
    served = PackageIndex(tmp_path / "index")
    for name in ("numpy", "setuptools"):
        served.add("simple", name, "1.0", {})
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{served.url}/simple")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("GITHUB_API_URL", served.url)
    yield served
    served.close()


@pytest.fixture
def only(monkeypatch):
    def allow(*levels):
        job = Request.job
        monkeypatch.setattr(Request, "job", lambda request: replace(job(request), levels=levels))

    return allow
