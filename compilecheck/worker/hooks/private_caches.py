"""Gives a trial compiler caches of its own, so that no verdict rests on another trial's work."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from unittest import mock

from compilecheck.worker.patches import Patches

_REMOTE = ("fx_graph", "autotune", "bundled_autotune")
_NOT_RESULTS = shutil.ignore_patterns("precompiled_headers", "locks", "triton")


class _TritonKey:
    exact = False  # the user's own caches are keyed by the real one


def install(patches: Patches, folder: str, warm: Sequence[str] = ()) -> None:
    """`warm` names the folders of Inductor and of Triton that the caches start as copies of."""
    from torch._inductor import utils

    variables = {
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
        "TRITON_CACHE_DIR": f"{folder}/triton",
        "TORCH_COMPILE_DEBUG_DIR": folder,
        "TMPDIR": folder,
    }
    for source, name in zip(warm, ("inductor", "triton")):
        with contextlib.suppress(FileNotFoundError, shutil.Error):  # a file that cannot be read is a cache miss
            shutil.copytree(source, f"{folder}/{name}", ignore=_NOT_RESULTS, dirs_exist_ok=True)
    if warm:
        _use_the_users_keys(patches)
    patches.enter_context(mock.patch.dict(os.environ, variables))
    patches.set(tempfile, "tempdir", folder)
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
    patches.enter_context(autograd_config.patch(enable_remote_autograd_cache=None))
    patches.enter_context(config.patch({f"{name}_remote_cache": None for name in _REMOTE}))


def skip_hashing_triton(patches: Patches) -> None:
    """Triton hashes its whole install, for seconds, to keep versions apart in a cache. Ours hold only one.

    Must run before Inductor is imported: it binds the function by name.
    """
    with contextlib.suppress(Exception):  # a Triton that does not load is for the trial to report
        import triton.runtime.cache

        real = triton.runtime.cache.triton_key
        patches.set(triton.runtime.cache, "triton_key", lambda: real() if _TritonKey.exact else triton.__version__)
