"""Gives a trial compiler caches of its own, so that no verdict rests on another trial's work."""

import contextlib
import os
import tempfile
from unittest import mock

from compilecheck.worker.patches import Patches


def install(patches: Patches, folder: str) -> None:
    from torch._inductor import utils

    variables = {
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
        "TRITON_CACHE_DIR": f"{folder}/triton",
        "TORCH_COMPILE_DEBUG_DIR": folder,
        "TMPDIR": folder,
    }
    patches.enter_context(mock.patch.dict(os.environ, variables))
    patches.set(tempfile, "tempdir", folder)
    utils.clear_caches()  # these remember paths in the parent's folder


def skip_hashing_triton(patches: Patches) -> None:
    """Triton hashes its whole install, for seconds, to keep versions apart in a cache. Ours hold only one.

    Must run before Inductor is imported: it binds the function by name.
    """
    with contextlib.suppress(Exception):  # a Triton that does not load is for the trial to report
        import triton.runtime.cache

        patches.set(triton.runtime.cache, "triton_key", lambda: triton.__version__)
