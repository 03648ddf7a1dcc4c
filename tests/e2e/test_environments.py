"""Building and finding torch environments, with tiny stand-in wheels on a real index."""

import datetime
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from package_index import nightly

from compilecheck import NoVerdict, UsageError, machine
from compilecheck.builds import environments
from compilecheck.builds.index import Index


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILECHECK_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)


def build(index, spec, packages=(), said=None):
    found = Index(index.url, for_gpu=False).resolve(spec)
    return environments.using(found, packages, False, (said if said is not None else []).append)


def site(python):
    return {path.name for path in Path(python).parents[1].glob("lib/*/site-packages/*")}


def test_every_way_to_name_a_nightly(index):
    for age in (5, 3, 1):
        index.add_torch(nightly(age))
    found, day = Index(index.url, for_gpu=False), datetime.date.today() - datetime.timedelta(3)
    assert str(found.resolve("nightly").version) == nightly(1)
    for spec in (str(day), f"{day:%Y%m%d}", nightly(3), nightly(3).partition("+")[0]):
        assert str(found.resolve(spec).version) == nightly(3)
    assert len(found.between(str(day - datetime.timedelta(1)), "nightly")) == 2
    with pytest.raises(UsageError, match="no nightly"):
        found.resolve(str(day + datetime.timedelta(1)))


def test_a_stale_nightly_is_refused(index):
    index.add_torch(nightly(30))
    with pytest.raises(NoVerdict, match="30 days old"):
        Index(index.url, for_gpu=False).resolve("nightly")


@pytest.mark.parametrize(("driver", "variant"), [(None, "cu130"), ((12, 8), "cu126")])
def test_the_variant_fits_the_driver(index, monkeypatch, driver, variant):
    monkeypatch.setattr(machine, "cuda_driver_version", lambda: driver)
    for name in ("cpu", "cu126", "cu130"):
        index.add_torch(nightly(1, name), variant=name)
    index.add_torch(nightly(50, "cu131"), variant="cu131")
    assert Index(index.url, for_gpu=True).resolve("nightly").version.local == variant


def test_releases_come_from_the_users_pip_index(index, monkeypatch):
    for version in ("2.9.0", "2.9.1", "2.10.0", "2.11.0rc1"):
        index.add_torch(version, variant="simple")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/simple")
    found = Index(None, for_gpu=False)
    assert [str(each) for each in found.between("2.9", "latest")] == ["2.9.1", "2.10.0"]
    with pytest.raises(UsageError, match="newest is 2.10.0"):
        found.resolve("2.77.0")


def test_triton_comes_from_the_metadata_and_numpy_stays_stable(index):
    index.add("cpu", "triton", "3.9.0+git1234abcd", {"triton/__init__.py": ""})
    index.add("cpu", "numpy", "9.0.0rc1", {})
    index.add("simple", "extra", "1.0", {"extra.py": ""})
    index.add_torch(nightly(1), requires=["triton==3.9.0+git1234abcd"])
    with build(index, "nightly", ["extra"]) as python:
        assert {"triton-3.9.0+git1234abcd.dist-info", "numpy-1.0.dist-info", "extra.py"} <= site(python)


@pytest.mark.parametrize(
    ("code", "requires", "problem"),
    [
        ("__version__ = '2.12.1'", [], "holds torch 2.12.1"),
        ("raise OSError", [], "does not import"),
        (None, ["gone"], "does not install"),
    ],
)
def test_a_bad_build_is_refused_and_removed(index, code, requires, problem):
    index.add_torch(nightly(1), code, requires=requires)
    with pytest.raises(environments.BrokenBuild, match=problem), build(index, "nightly"):
        pass
    assert not environments.cached()


def test_two_runs_build_once_and_an_interrupted_build_is_redone(index):
    index.add_torch(nightly(1))
    said = []

    def use(_):
        with build(index, "nightly", said=said) as python:
            return python

    with ThreadPoolExecutor(2) as pool:
        (python,) = set(pool.map(use, range(2)))
    assert len(said) == 1
    (Path(python).parents[1] / "ready.json").unlink()
    assert "torch" in site(use(0)) and len(said) == 2


def test_eviction_spares_what_is_in_use(index, monkeypatch, cli):
    for age in (3, 2, 1):
        index.add_torch(nightly(age))
    monkeypatch.setenv("COMPILECHECK_ENV_LIMIT", "1K")
    with build(index, nightly(3)):
        pass
    with build(index, nightly(2)), build(index, nightly(1)):
        assert [each.torch for each in environments.cached()] == [nightly(2), nightly(1)]
    assert nightly(1) in cli("env", "list").out
    assert nightly(2) in cli("env", "prune").out and not environments.cached()
