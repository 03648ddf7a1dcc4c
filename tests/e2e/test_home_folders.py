"""Home folders as people have them: with a space in the name, or closed to writing."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from package_index import nightly

from compilecheck import folders
from compilecheck.builds import environments
from compilecheck.builds.index import Index

SCRIPT = "import torch\ntorch.compile(lambda x: x + 1)(torch.ones(3))"


def test_cpp_kernels_build_with_a_space_in_the_caches_path(cli, tmp_path_factory):
    home = tmp_path_factory.mktemp("homes") / "A User's home"
    home.symlink_to(folders.cache())  # which has torch's bytecode
    Path("script.py").write_text(SCRIPT)
    run = cli("check", "script.py", COMPILECHECK_CACHE=str(home), TMPDIR=str(tmp_path_factory.mktemp("tmp")))
    assert run.code == 0, run.out


def test_a_builds_torch_has_a_path_that_needs_no_quotes(index, monkeypatch, tmp_path):
    """Inductor names torch's own folder to the linker."""
    monkeypatch.setenv("COMPILECHECK_CACHE", str(tmp_path / "A User's home"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    index.add_torch(nightly(1))
    with environments.using(Index(index.url, False).resolve("nightly"), (), False, print) as python:
        path = subprocess.check_output([python, "-c", "import torch; print(torch.__file__)"], text=True).strip()
    assert shlex.split(path) == [path] and "A User's home" in os.path.realpath(path)


@pytest.mark.parametrize("options", [[], ["--json", "-"], ["--torch", "nightly"]])
def test_a_home_that_cannot_be_written_gets_the_cure(cli, index, options):
    index.add_torch(nightly(1))
    Path("home").touch()  # not even root can make a folder in there
    Path("script.py").write_text(SCRIPT)
    options = [*options, "--index", index.url] if "--torch" in options else options
    run = cli("check", "script.py", *options, COMPILECHECK_CACHE="", XDG_CACHE_HOME="", HOME=os.path.abspath("home"))
    assert run.code == 3 and "Set COMPILECHECK_CACHE" in " ".join((run.out + run.err).split())
