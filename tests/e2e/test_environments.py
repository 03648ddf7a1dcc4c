"""Building torch environments, with tiny stand-in wheels on a real index."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from package_index import nightly

from compilecheck import machine
from compilecheck.builds import environments, installing
from compilecheck.builds.index import Index
from compilecheck.settings import Settings


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILECHECK_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)


def build(index, spec, packages=(), said=None):
    found = Index(index.url, for_gpu=False).resolve(spec)
    return environments.using(found, packages, False, (said if said is not None else []).append)


def site(python):
    return {path.name for path in Path(python).parents[1].glob("lib/*/site-packages/*")}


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


def test_an_eviction_drops_only_the_wheels_that_nothing_uses(index, monkeypatch):
    index.add("cpu", "nvidia-cublas", "1.0", {"cublas.so": "c" * 300_000})
    for age in (3, 2, 1):
        index.add_torch(
            nightly(age), "from torch.version import __version__\n#" + "t" * 100_000, requires=["nvidia-cublas"]
        )
    monkeypatch.setenv("COMPILECHECK_ENV_LIMIT", "480K")
    real, before_install = installing.install, []

    def install(*args):
        before_install.append(len(list(installing.wheels().glob("archive-*/*/torch"))))
        real(*args)

    monkeypatch.setattr(installing, "install", install)
    downloads = set()
    for age in (3, 2, 1, 3):
        with build(index, nightly(age)):
            downloads.add(sum("nvidia_cublas" in path for path in index.server.asked))
            assert [each.torch for each in environments.cached()] == [nightly(age)]
    assert before_install == [0, 0, 0, 0]
    assert len(downloads) == 1
    environments.prune(0)
    assert not list(installing.wheels().glob("archive-*/*/*"))


BACKEND = """
import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{folder}/mine-1-py3-none-any.whl", "w") as wheel:
        wheel.write("mine.py")
        wheel.writestr("mine-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: mine\\nVersion: 1")
        wheel.writestr("mine-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any")
        wheel.writestr("mine-1.dist-info/RECORD", "mine.py,,\\nmine-1.dist-info/RECORD,,")
    return "mine-1-py3-none-any.whl"
"""


def test_a_local_package_is_tested_as_it_is_now(index, monkeypatch, tmp_path):
    index.add_torch(nightly(1))
    said = []

    def seen(project, text=None):
        package = tmp_path / project / "mine"
        if not package.exists():
            package.mkdir(parents=True)
            (package / "backend.py").write_text(BACKEND)
            (package / "pyproject.toml").write_text(
                '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
                '[project]\nname = "mine"\nversion = "1"\ndependencies = ["torch"]\n'
                '[tool.uv.sources]\ntorch = { index = "theirs" }\n'
                f'[[tool.uv.index]]\nname = "theirs"\nurl = "{index.url}/simple"\nexplicit = true'
            )
        if text:
            (package / "mine.py").write_text(text)
        monkeypatch.chdir(package.parent)
        with build(index, "nightly", ["./mine"], said) as python:
            return next(Path(python).parents[1].glob("lib/*/site-packages/mine.py")).read_text()

    assert [seen("a", "one"), seen("a", "two"), seen("b", "six"), seen("a")] == ["one", "two", "six", "two"]
    assert len(said) == 3  # unchanged code is not installed again


def test_a_nightly_gets_the_torchvision_that_was_built_for_it(index):
    index.add("simple", "timm", "1.0", {}, ["torchvision"])
    index.add("simple", "torchvision", "0.2.0", {}, ["torch"])  # as old releases do, it accepts any torch
    for age in (6, 4, 2):
        index.add_torch(nightly(age))
    for age, torch_age in ((4, 4), (1, 2)):
        pin = nightly(torch_age).partition("+")[0]
        index.add("cpu", "torchvision", nightly(age).replace("2.99", "0.99"), {}, [f"torch=={pin}"])
    for torch_age, age, package in ((4, 4, "torchvision"), (2, 1, "timm")):
        with build(index, nightly(torch_age), [package]) as python:
            assert f"torchvision-{nightly(age).replace('2.99', '0.99')}.dist-info" in site(python)
    with pytest.raises(environments.BrokenBuild, match="no nightly of torchvision"), build(index, nightly(6), ["timm"]):
        pass


@pytest.mark.parametrize("file", ["pyproject.toml", "uv.toml", "config/uv/uv.toml"])
def test_only_the_index_settings_of_a_project_apply(index, monkeypatch, tmp_path, file):
    for version in ("2.9.1", "2.10.0", "2.11.0"):
        index.add_torch(version, variant="simple")
    index.add("local", "extra", "1.0", {"extra.py": ""})
    path = tmp_path / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        ('[project]\nname = "p"\nversion = "1"\n[tool.uv]\n' if file == "pyproject.toml" else "")
        + 'override-dependencies = ["torch==2.9.1"]\nconstraint-dependencies = ["torch<2.10"]\n'
        + 'exclude-newer = "2001-01-01"\nrequired-version = "==0.1.0"\n'
        + f'find-links = ["{os.path.relpath(index.root / "local/extra", path.parent)}"]\n'
        + f'index = [{{ url = "{index.url}/simple", default = true }}]'
    )
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/empty")
    monkeypatch.setenv("UV_EXCLUDE_NEWER", "2001-01-01")
    builds = Index(None, for_gpu=False).between("2.9.1", "latest")
    assert [str(each) for each in builds] == ["2.9.1", "2.10.0", "2.11.0"]
    with environments.using(builds[-1], ["extra"], False, print) as python:
        assert {"torch-2.11.0.dist-info", "extra.py"} <= site(python)


def test_a_busy_index_is_asked_again(index):
    index.add_torch(nightly(1))
    index.server.refusals = 1
    with build(index, "nightly") as python:
        assert "torch" in site(python)


def test_a_cached_release_is_not_used_on_a_driver_that_cannot_run_it(index, monkeypatch):
    index.add_torch("2.12.1", variant="simple", cuda="13.0")
    with environments.using(Index(None, False).resolve("2.12.1"), (), False, print):
        pass
    for driver, profile, usable in (((13, 0), None, True), ((12, 8), None, False), ((12, 8), "h100", True)):
        monkeypatch.setattr(machine, "cuda_driver_version", lambda driver=driver: driver)
        assert bool(environments.already_built(Settings(torch="2.12.1", gpu_profile=profile))) == usable


def test_a_release_whose_wheels_were_dropped_installs_again(index):
    index.add("simple", "nvidia-cublas", "1.0", {"cublas.so": ""})
    index.add_torch("2.12.1", variant="simple", requires=["nvidia-cublas"])
    for _ in range(2):
        with environments.using(Index(None, False).resolve("2.12.1"), (), False, print) as python:
            assert "cublas.so" in site(python)
        environments.prune(0)


@pytest.mark.parametrize("given_as", ["--index", "pip's extra index"])
def test_a_cuda_12_driver_gets_the_cuda_12_wheel(index, monkeypatch, given_as):
    monkeypatch.setattr(machine, "cuda_driver_version", lambda: (12, 8))
    index.add("simple", "nvidia-cudnn-cu13", "9.0", {})
    index.add_torch("2.12.1", variant="simple", requires=["nvidia-cudnn-cu13"], cuda="13.0")
    index.add_torch("2.12.1+cu126", variant="cu126", cuda="12.6")
    index.add("simple", "torchvision", "0.27.1", {}, ["torch==2.12.1"])
    index.add("cu126", "torchvision", "0.27.1+cu126", {}, ["torch==2.12.1"])
    url = f"{index.url}/cu126"
    if given_as != "--index":
        monkeypatch.delenv("UV_DEFAULT_INDEX")
        monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/simple")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", url)
        url = None
    found = Index(url, for_gpu=True).resolve("2.12.1")
    with environments.using(found, ["torchvision"], False, print) as python:
        assert {"torch-2.12.1+cu126.dist-info", "torchvision-0.27.1+cu126.dist-info"} <= site(python)
    if url:
        assert environments.already_built(Settings(torch="2.12.1", index=url, packages=["torchvision"])) == found


def test_a_wheel_that_holds_another_variant_is_refused(index):
    index.add_torch(nightly(1), f"__version__ = {nightly(1, 'cu130')!r}")
    with pytest.raises(environments.BrokenBuild, match=r"holds torch .*\+cu130"), build(index, "nightly"):
        pass


def test_a_package_whose_dependency_has_only_pre_releases_is_not_held_back(index):
    index.add_torch(nightly(1))
    index.add("simple", "conventions", "0.60b1", {})
    index.add("simple", "tracker", "2.13", {})
    index.add("simple", "tracker", "3.19", {}, ["conventions==0.60b1"])
    with build(index, "nightly", ["tracker"]) as python:
        assert "tracker-3.19.dist-info" in site(python)


def test_only_torch_and_its_own_packages_come_from_a_nightlys_index(index, monkeypatch):
    index.add_torch(nightly(1), requires=["sympy"])
    for name in ("transformers", "sympy", "private"):
        index.add("cpu", name, "1.0", {})
        index.add("simple", name, "2.0", {})
    index.add("company", "private", "0.5", {})
    monkeypatch.setenv("UV_INDEX", f"{index.url}/company")
    with build(index, "nightly", ["transformers", "private"]) as python:
        assert {"transformers-2.0.dist-info", "sympy-2.0.dist-info", "private-0.5.dist-info"} <= site(python)


def test_uv_merges_the_projects_settings_with_the_users(index, monkeypatch, tmp_path):
    index.add_torch("2.12.1", variant="simple")
    index.add("company", "private", "1.0", {})
    Path("pyproject.toml").write_text(f'[[tool.uv.index]]\nname = "ours"\nurl = "{index.url}/company"')
    Path("config/uv").mkdir(parents=True)
    Path("config/uv/uv.toml").write_text(f'link-mode = "symlink"\n[pip]\nindex-url = "{index.url}/simple"')
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    with environments.using(Index(None, False).resolve("2.12.1"), ["private"], False, print) as python:
        assert "private-1.0.dist-info" in site(python)


def use_pip_conf(monkeypatch, **settings):
    lines = [f"{key.replace('_', '-')} = {value}" for key, value in settings.items()]
    Path("pip.conf").write_text("\n".join(["[global]", *lines]))
    for name in ("UV_DEFAULT_INDEX", "SSL_CERT_FILE", "NO_PROXY", "no_proxy", "HTTP_PROXY", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.path.abspath("pip.conf"))


def test_pips_folder_of_wheels_serves_without_an_index(index, monkeypatch):
    index.add_torch("2.12.1", variant="simple")
    links = " ".join(f"{index.root}/simple/{name}" for name in ("torch", "numpy", "setuptools", "missing"))
    use_pip_conf(monkeypatch, find_links=links, no_index="yes", index_url=f"{index.url}/simple")
    with environments.using(Index(None, False).resolve("2.12.1"), (), False, print) as python:
        assert "torch" in site(python) and not index.server.asked


@pytest.mark.parametrize("setting", ["cert", "trusted_host"])
def test_pips_trust_in_a_companys_server_holds(index, monkeypatch, tmp_path, setting):
    index.add_torch(nightly(1))
    authority = index.switch_to_https(tmp_path)
    value = authority if setting == "cert" else "127.0.0.1"
    use_pip_conf(monkeypatch, index_url=f"{index.url}/simple", **{setting: value})
    with build(index, "nightly") as python:
        assert "torch" in site(python)


def test_pips_proxy_is_used(index, monkeypatch):
    index.add_torch(nightly(1))
    use_pip_conf(monkeypatch, index_url=f"{index.url}/simple", proxy=index.url)
    with build(index, "nightly"):
        assert all(path.startswith("http://") for path in index.server.asked)  # as only a proxy is asked
