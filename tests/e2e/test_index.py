"""Finding the torch build that fits, on a real index with tiny stand-in wheels."""

import datetime
import os
import re
import sys
from pathlib import Path

import pytest
from package_index import nightly
from support import ROOT

from compilecheck import NoVerdict, UsageError, check, machine
from compilecheck.builds import listing
from compilecheck.builds.index import Index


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


@pytest.mark.parametrize(
    ("driver", "variant"), [(None, "cu130"), ((13, 3), "cu130"), ((12, 8), "cu126"), ((12, 2), "cu126")]
)
def test_the_variant_fits_the_driver(index, monkeypatch, driver, variant):
    monkeypatch.setattr(machine, "cuda_driver_version", lambda: driver)
    for name in ("cpu", "cu126", "cu130"):
        index.add_torch(nightly(1, name), variant=name)
    index.add_torch(nightly(50, "cu131"), variant="cu131")
    assert Index(index.url, for_gpu=True).resolve("nightly").version.local == variant


def with_card(monkeypatch, capability):
    monkeypatch.setattr(machine, "cuda_driver_version", lambda: (13, 0))
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho '0, GPU-1234, 16000, {capability}'")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "gpus", machine.gpus.__wrapped__)


@pytest.mark.parametrize(("capability", "variant"), [("7.0", "cu126"), ("7.5", "cu130"), ("[N/A]", "cu130")])
def test_the_variant_has_kernels_for_the_card(index, monkeypatch, capability, variant):
    with_card(monkeypatch, capability)
    for name in ("cu126", "cu128", "cu130"):
        index.add_torch(nightly(1, name), variant=name)
    assert Index(index.url, for_gpu=True).resolve("nightly").version.local == variant


def test_a_release_without_kernels_for_the_card_is_refused(index, monkeypatch):
    with_card(monkeypatch, "7.0")
    for version, cuda in (("2.10.0", 12), ("2.12.1", 13)):
        index.add("simple", f"nvidia-cudnn-cu{cuda}", "9.0", {})
        index.add_torch(version, variant="simple", requires=[f"nvidia-cudnn-cu{cuda}"])
    assert str(Index(None, for_gpu=True).resolve("2.10")) == "2.10.0"
    with pytest.raises(NoVerdict, match="no kernels for the card GPU-1234 .*7.0.*--index .*cu126"):
        Index(None, for_gpu=True).resolve("2.12")
    assert str(Index(None, for_gpu=True, simulated=True).resolve("2.12")) == "2.12.1"


def test_a_card_that_is_too_new_for_the_chosen_variant_is_refused(index, monkeypatch):
    with_card(monkeypatch, "10.0")
    index.add_torch("2.12.1+cu126", variant="cu126")
    with pytest.raises(NoVerdict, match="built for CUDA 12.6, which has no kernels"):
        Index(f"{index.url}/cu126", for_gpu=True).resolve("2.12.1")


def test_releases_come_from_the_users_pip_index(index, monkeypatch):
    for version in ("2.9.0", "2.9.1", "2.10.0", "2.11.0rc1"):
        index.add_torch(version, variant="simple")
    monkeypatch.delenv("UV_DEFAULT_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/simple")
    found = Index(None, for_gpu=False)
    assert [str(each) for each in found.between("2.9", "latest")] == ["2.9.1", "2.10.0"]
    with pytest.raises(UsageError, match="newest is 2.10.0"):
        found.resolve("2.77.0")


def test_another_accelerators_nightly_is_never_taken(index, monkeypatch):
    monkeypatch.setattr(machine, "cuda_driver_version", lambda: (12, 8))
    for name in ("xpu", "rocm7.2"):
        index.add_torch(nightly(0, name), variant=".")
    for for_gpu, kind in ((True, "CUDA"), (False, "CPU")):
        with pytest.raises(NoVerdict, match=f"no {kind} build of torch nightly for Python"):
            Index(index.url, for_gpu).resolve("nightly")
    index.add_torch(nightly(1, "cu130"), variant=".")
    index.add_torch(nightly(40, "cu126"), variant="cu126")
    with pytest.raises(NoVerdict, match="needs a driver for CUDA 13, and this machine's supports CUDA 12.8"):
        Index(index.url, for_gpu=True).resolve("nightly")
    assert Index(index.url, for_gpu=True, simulated=True).resolve("nightly").version.local == "cu130"


def test_a_release_fits_the_driver(index, monkeypatch):
    monkeypatch.setattr(machine, "cuda_driver_version", lambda: (12, 8))
    for version, cuda in (("2.10.0", 12), ("2.12.1", 13)):
        index.add("simple", f"nvidia-cudnn-cu{cuda}", "9.0", {})
        index.add_torch(version, variant="simple", requires=[f"nvidia-cudnn-cu{cuda}"])
    assert str(Index(None, for_gpu=True).resolve("2.10")) == "2.10.0"
    assert str(Index(None, for_gpu=False).resolve("latest")) == "2.12.1"
    with pytest.raises(NoVerdict, match="torch 2.12.1 needs a driver for CUDA 13.*--index .*cu126"):
        Index(None, for_gpu=True).resolve("latest")
    for name in ("cpu", "cu126", "cu130", "xpu"):
        index.add_torch(f"2.12.1+{name}", variant=".")
    assert [Index(index.url, for_gpu).resolve("2.12.1").version.local for for_gpu in (True, False)] == ["cu126", "cpu"]


def test_a_range_that_starts_before_the_oldest_nightly_says_so(index):
    for age in (59, 30, 0):
        index.add_torch(nightly(age))
    day = {age: str(datetime.date.today() - datetime.timedelta(age)) for age in (100, 80, 59)}
    found = Index(index.url, for_gpu=False)
    assert len(found.between(day[59], "nightly")) == 3 and not found.notes
    assert len(found.between(day[100], "nightly")) == 3 and f"keeps is from {day[59]}" in found.notes[0]
    with pytest.raises(UsageError, match=f"It lists {day[59]} to"):
        found.between(day[100], day[80])


def test_the_user_hears_of_a_range_that_was_cut(index, cli, tmp_path):
    for age in (2, 1):
        index.add_torch(nightly(age), "raise ImportError")
    Path("script.py").write_text("import torch")
    words = ["bisect", "script.py", "--versions", "2026-01-01:nightly", "--index", index.url, "--json", "-"]
    run = cli(*words, COMPILECHECK_CACHE=str(tmp_path / "cache"))
    assert "the oldest nightly that the index keeps" in run.report["notes"][0]


def test_latest_says_when_this_python_holds_it_back(index):
    index.add_torch("2.14.1", variant="simple")
    found = Index(None, for_gpu=False)
    assert str(found.resolve("latest")) == "2.14.1" and not found.notes
    index.add_torch("2.16.0", variant="simple", python=f"cp3{sys.version_info.minor + 1}")
    assert str(found.resolve("latest")) == "2.14.1"
    assert f"To test 2.16.0, run compilecheck with Python 3.{sys.version_info.minor + 1}" in found.notes[0]


def test_an_index_that_stays_down_is_not_taken_for_an_empty_one(index, monkeypatch):
    monkeypatch.setattr(listing, "_RETRIES", 1)
    index.server.refusals = 99
    with pytest.raises(NoVerdict, match=f"Cannot read {index.url}: 503"):
        Index(index.url.replace("//", "//user:secret@"), for_gpu=False).resolve("nightly")


@pytest.mark.parametrize(
    ("banner", "version"),
    [
        ("| NVIDIA-SMI 570.86.15    Driver Version: 570.86.15    CUDA Version: 12.8     |", (12, 8)),
        ("| NVIDIA-SMI 610.43.02    KMD Version: 610.43.02    CUDA UMD Version: 13.3     |", (13, 3)),
    ],
)
def test_the_drivers_cuda_version(monkeypatch, tmp_path, banner, version):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{banner}'")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert machine.cuda_driver_version() == version


def test_macos_gets_a_message(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.delattr(os, "sched_getaffinity")
    for jobs in (None, 2):
        with pytest.raises(NoVerdict, match="only on Linux"):
            check("byte_min", jobs=jobs)


def test_no_action_runs_on_node_20():
    first_on_node_24 = {"checkout": 5, "setup-python": 6, "cache": 5, "upload-artifact": 6}
    files = [ROOT / "action.yml", *ROOT.glob(".github/workflows/*"), *ROOT.glob("docs/**/*.md")]
    used = [each for file in files for each in re.findall(r"actions/([\w-]+)\S*@v(\d+)", file.read_text())]
    assert used and all(int(version) >= first_on_node_24[name] for name, version in used), used
