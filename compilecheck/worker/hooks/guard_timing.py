"""Leaves out Dynamo's timing of each new set of guards, which only feeds a log and first flushes the CPU's caches."""

import contextlib

from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from torch._dynamo import guards

    with contextlib.suppress(AttributeError):
        patches.set(guards, "profile_guard_manager", lambda *_: 0.0)
