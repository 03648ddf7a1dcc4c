"""Under a GPU profile, the program's own Triton kernels are compiled for the card, and handed to the simulator."""

from collections.abc import Callable
from typing import Any

import torch

from compilecheck.protocol.events import SkippedKernel
from compilecheck.worker import channel
from compilecheck.worker.devices import redirect
from compilecheck.worker.patches import Patches


def install(patches: Patches, simulate: Callable[[Any, Any, Any, dict[str, Any]], bool]) -> None:
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.jit import JITFunction

    launch = JITFunction.run

    def compile_and_simulate(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if any(redirect.is_on_cpu(each) for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)):
            raise ValueError("a Triton kernel cannot read a tensor that was left in host memory")
        compiled = None
        if channel.current_phase() in ("eager", "script"):  # a kernel that never compiles is not torch's bug
            compiled = launch(kernel, *args, grid=grid, warmup=True, **kwargs)
        if not warmup and not simulate(kernel, grid, args, kwargs):
            channel.send(SkippedKernel())
        return compiled

    def first_config(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args))
        config = tuner.best_config = (tuner.prune_configs(kwargs) if tuner.early_config_prune else tuner.configs)[0]
        if config.pre_hook:
            config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
        return tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    patches.set(JITFunction, "run", compile_and_simulate)
    patches.set(Autotuner, "run", first_config)
