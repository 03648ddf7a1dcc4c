"""The folders in which a private task's writes are real all the same."""

import contextlib
import os
import sys
from pathlib import Path

from compilecheck.protocol.jobs import Assignment, Job, Writes
from compilecheck.protocol.locating import Locate
from compilecheck.protocol.probes import CacheIn


def ours(assignment: Assignment) -> list[str]:
    """What trials share, or hand to the controller."""
    probes = assignment.task.probes if isinstance(assignment.task, Job) else ()
    recordings = [probe.record_in for probe in probes if isinstance(probe, Locate)]
    caches = [probe.folder for probe in probes if isinstance(probe, CacheIn) and os.path.isdir(probe.folder)]
    bytecode = None if sys.dont_write_bytecode else sys.pycache_prefix
    return _made(list(filter(None, [assignment.toolchain, assignment.built_kernels, bytecode, *recordings, *caches])))


def kept(writes: Writes) -> list[str]:
    """What the user wants to keep."""
    return _made([*writes.real_in, *_download_caches()])


def _download_caches() -> list[str]:
    """Those of Hugging Face and torch hub, found as these libraries find them."""
    given = os.environ.get
    caches = given("XDG_CACHE_HOME") or "~/.cache"
    hugging_face = given("HF_HOME") or f"{caches}/huggingface"
    folders = [
        given("HF_HUB_CACHE") or given("HUGGINGFACE_HUB_CACHE") or f"{hugging_face}/hub",
        given("HF_XET_CACHE") or f"{hugging_face}/xet",
        given("HF_DATASETS_CACHE") or f"{hugging_face}/datasets",
        given("TRANSFORMERS_CACHE"),
        f"{given('TORCH_HOME') or f'{caches}/torch'}/hub",
    ]
    paths = [Path(os.path.expanduser(os.path.expandvars(each))).resolve() for each in folders if each]
    # With HF_HUB_CACHE=/scratch/me, the cache is also where the user works.
    own = [Path.cwd(), Path(os.path.expanduser("~")).resolve()]
    return [str(path) for path in paths if not any(each.is_relative_to(path) for each in own)]


def _made(folders: list[str]) -> list[str]:
    """Landlock can allow only a folder that exists."""
    for folder in folders:
        with contextlib.suppress(OSError):
            os.makedirs(folder, exist_ok=True)
    return list(filter(os.path.isdir, folders))
