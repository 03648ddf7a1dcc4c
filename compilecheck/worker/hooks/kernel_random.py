"""Keeps the random numbers of Inductor's kernels a function of the seed and the position, so that a twin has them too.

Later releases let a Triton kernel of one dimension take four numbers from each position, which its twin cannot know.
"""

from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from torch._inductor.codegen.triton import TritonOverrides

    # Not through the setting, which is part of the keys of the user's caches.
    if hasattr(TritonOverrides, "_can_use_4x_random"):
        patches.set(TritonOverrides, "_can_use_4x_random", staticmethod(lambda: False))
