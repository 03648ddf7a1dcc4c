"""The user's own packages come along into a build, and their own torch is not installed again."""

import subprocess
import sys
from pathlib import Path

import pytest
from package_index import nightly
from support import TORCH

from compilecheck.builds import environments
from compilecheck.builds.index import Index
from compilecheck.diagnose.session import Session
from compilecheck.report.build import Run
from compilecheck.settings import Settings
from compilecheck.targets import reading


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILECHECK_CACHE", str(tmp_path / "my cache"))
    monkeypatch.delenv("UV_CACHE_DIR", raising=False)


@pytest.fixture
def own(tmp_path):
    """The user's environment, which has an editable project too."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "own"], check=True)
    site = next(tmp_path.glob("own/lib/*/site-packages"))
    for name, requires in {"torch": "", "triton": "", "numpy": "", "torchvision": "", "fused": "torch==2.9.1"}.items():
        install(site, name, requires)
    install(site, "trainer", "torch>=2", "[console_scripts]\ntrain = trainer:main\n")
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "project.py").touch()
    (site / "project.pth").write_text(f"{tmp_path / 'src'}\n")
    return site


def install(site, name, requires="", entry_points=""):
    (site / name).mkdir()
    (site / name / "__init__.py").write_text("def main():\n    import torch\n    print(torch.__version__)\n")
    (info := site / f"{name}-0.1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 0.1\n" + f"Requires-Dist: {requires}\n" * bool(requires))
    (info / "RECORD").write_text(f"{name}/__init__.py,,\n{info.name}/METADATA,,\n")
    (info / "entry_points.txt").write_text(entry_points)


def joined(index, site):
    build = Index(index.url, for_gpu=False).resolve("nightly")
    with environments.using(build, (), False, print) as python:
        return environments.with_own_packages(python, build, (), str(site.parents[2] / "bin" / "python"), print)


def origin(python, module):
    done = subprocess.run([python, "-c", f"import {module}; print({module}.__file__)"], capture_output=True, text=True)
    return Path(done.stdout.strip()).resolve() if done.stdout else None


def test_all_comes_along_that_does_not_belong_to_the_users_torch(index, own):
    index.add_torch(nightly(1))
    vision = nightly(1).replace("2.99", "0.99")
    index.add("cpu", "torchvision", vision, {"torchvision/__init__.py": ""}, [f"torch=={nightly(1)}"])
    python, notes = joined(index, own)
    assert all(origin(python, name).is_relative_to(own) for name in ("trainer", "numpy")) and origin(python, "project")
    assert not any(origin(python, name).is_relative_to(own) for name in ("torch", "torchvision"))
    assert (origin(python, "triton"), origin(python, "fused")) == (None, None)
    assert len(notes) == 1 and "--with fused" in notes[0]
    assert subprocess.check_output([Path(python).with_name("train")], text=True).strip() == nightly(1)
    assert joined(index, own) == (python, notes)
    install(own, "later")
    assert origin(joined(index, own)[0], "later")
    environments.prune(0)
    assert (own / "trainer" / "__init__.py").exists()


def test_a_build_works_without_a_companion_that_has_none_for_it(index, own):
    index.add_torch(nightly(1))
    python, notes = joined(index, own)
    assert origin(python, "torch") and not origin(python, "torchvision") and "--with torchvision" in "".join(notes)


def test_the_installed_torch_is_not_installed_again(index):
    settings = Settings(torch=TORCH)
    with Session(Run("check"), settings) as session, session.places.on(reading.read("--", ("true",)), settings) as on:
        assert on[1].environment.torch.startswith(TORCH) and not environments.cached() and not index.server.asked
