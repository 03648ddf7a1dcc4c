"""Under a GPU profile, the program's own Triton kernels are compiled and never launched."""

from typing import Any

import torch

from compilecheck.protocol.events import SkippedKernel
from compilecheck.worker import channel
from compilecheck.worker.devices import redirect
from compilecheck.worker.patches import Patches


def install(patches: Patches) -> None:
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.jit import JITFunction

    launch = JITFunction.run

    def compile_without_launch(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if any(redirect.is_on_cpu(each) for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)):
            raise ValueError("a Triton kernel cannot read a tensor that was left in host memory")
        channel.send(SkippedKernel())
        if channel.current_phase() in ("eager", "script"):  # a kernel that never compiles is not torch's bug
            return launch(kernel, *args, **kwargs | {"warmup": True})
        return None

    def first_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        return tuner.fn.run(*args, **kwargs, **tuner.configs[0].all_kwargs())

    patches.set(JITFunction, "run", compile_without_launch)
    patches.set(Autotuner, "run", first_config)
