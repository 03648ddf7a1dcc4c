"""Gives a trial compiler caches of its own, so that no verdict rests on another trial's work."""

import contextlib
import os
import shutil
import tempfile
from unittest import mock

from compilecheck.protocol.jobs import Job
from compilecheck.worker.patches import Patches
from compilecheck.worker.view import layout

_REMOTE = ("fx_graph", "autotune", "bundled_autotune")
_NOT_RESULTS = shutil.ignore_patterns("precompiled_headers", "locks", "triton")


class _TritonKey:
    exact = False  # the user's own caches are keyed by the real one


def install(patches: Patches, folder: str, job: Job) -> None:
    """They start empty, or with what the user's own hold."""
    from torch._inductor import utils

    inductor, triton = f"{folder}/inductor", f"{folder}/triton"
    if job.warm_caches and job.writes.private and not job.writes.harmless:  # then no write reaches the user's
        inductor, triton = job.warm_caches
    else:
        for source, copy in zip(job.warm_caches, (inductor, triton)):
            with contextlib.suppress(FileNotFoundError, shutil.Error):  # a file that cannot be read is a cache miss
                shutil.copytree(source, copy, ignore=_NOT_RESULTS, dirs_exist_ok=True)
    if job.warm_caches or job.users_keys:
        _use_the_users_keys(patches)
    variables = {
        "TORCHINDUCTOR_CACHE_DIR": inductor,
        "TRITON_CACHE_DIR": triton,
        "TORCH_COMPILE_DEBUG_DIR": folder,
        "TMPDIR": layout.short_path(folder),
    }
    patches.enter_context(mock.patch.dict(os.environ, variables))
    patches.set(tempfile, "tempdir", variables["TMPDIR"])
    utils.clear_caches()  # these remember paths in the parent's folder


def share(patches: Patches, folder: str) -> None:
    from torch._inductor import utils

    if os.path.isdir(folder):  # it may be another machine's
        patches.enter_context(mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=folder))
        utils.clear_caches()


def _use_the_users_keys(patches: Patches) -> None:
    """Every setting is part of a cache key. A remote cache that is unset, as the user's is, stays off too."""
    from torch._functorch import config as autograd_config
    from torch._inductor import config

    patches.set(_TritonKey, "exact", True)
    # The defaults, because a setting holds only on the thread that made it, and backward may compile on another.
    patches.set(autograd_config._config["enable_remote_autograd_cache"], "default", None)
    for name in _REMOTE:
        patches.set(config._config[f"{name}_remote_cache"], "default", None)


def skip_hashing_triton(patches: Patches) -> None:
    """Triton hashes its whole install, for seconds, to keep versions apart in a cache. Ours hold only one.

    Must run before Inductor is imported: it binds the function by name.
    """
    with contextlib.suppress(Exception):  # a Triton that does not load is for the trial to report
        import triton.runtime.cache

        real = triton.runtime.cache.triton_key
        patches.set(triton.runtime.cache, "triton_key", lambda: real() if _TritonKey.exact else triton.__version__)
