"""Under a GPU profile, the program's own Triton kernels are compiled for the card, and handed to the simulator."""

from collections.abc import Callable
from typing import Any

import torch

from compilecheck.protocol.events import SkippedKernel
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches


def install(patches: Patches, simulate: Callable[[Any, Any, Any, Any, dict[str, Any]], bool]) -> None:
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.autotuner import Autotuner
    from triton.runtime.errors import OutOfResources, PTXASError
    from triton.runtime.jit import JITFunction

    launch = JITFunction.run

    def compile_and_simulate(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if warmup:
            return launch(kernel, *args, grid=grid, warmup=True, **kwargs)
        if any(map(_is_out_of_reach, (*args, *kwargs.values()))):
            raise ValueError("a Triton kernel cannot read a tensor that was left in host memory")
        compiled = None
        # A kernel that never compiles is not torch's bug.
        if channel.current_phase() in ("eager", "script", "backward"):
            compiled = launch(kernel, *args, grid=grid, warmup=True, **kwargs)
            compiled._init_handles()  # Triton holds it against the card's limits
        if not simulate(kernel, compiled, grid, args, kwargs):
            channel.send(SkippedKernel())
        return compiled

    def first_that_fits(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        tuner.nargs = dict(zip(tuner.arg_names, args))
        configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
        for config in configs:
            tuner.best_config = config
            if config.pre_hook:
                config.pre_hook(tuner.nargs | kwargs | config.all_kwargs())
            try:
                return tuner.fn.run(*args, **kwargs, **config.all_kwargs())
            except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
                if config is configs[-1]:
                    raise
        return None

    patches.set(JITFunction, "run", compile_and_simulate)
    patches.set(Autotuner, "run", first_that_fits)


def _is_out_of_reach(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_cpu and bool(value.data_ptr()) and not value.is_pinned()
