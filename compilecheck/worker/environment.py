"""Facts about the interpreter under test and the machine that it is on."""

import importlib.metadata
import importlib.util
import os
import platform
import runpy
import shutil
import sysconfig
from pathlib import Path

from compilecheck.protocol.answers import CollectedEnv, Examined, Installed
from compilecheck.protocol.events import RunsOn

# What Inductor reads of a card, and so what a GPU profile has to hold.
_CARD_FIELDS = (
    "name",
    "major",
    "minor",
    "multi_processor_count",
    "max_threads_per_multi_processor",
    "regs_per_multiprocessor",
    "warp_size",
    "total_memory",
    "L2_cache_size",
    "shared_memory_per_block",
    "shared_memory_per_block_optin",
    "shared_memory_per_multiprocessor",
)


def identify() -> Installed:
    """Which torch this interpreter would import, read without the seconds that importing takes."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'torch'")
    version = runpy.run_path(os.path.join(os.path.dirname(spec.origin), "version.py"))
    tritons = {}
    for name in ("triton", "pytorch-triton"):
        for found in importlib.metadata.distributions(name=name):
            tritons[name] = found.version
    return Installed(
        python=platform.python_version(),
        torch=version["__version__"],
        cuda=version.get("cuda"),
        git_version=version.get("git_version"),
        tritons=tritons,
        location=spec.origin,
        # A module that nobody imports has bytecode only if the installer compiled everything.
        has_bytecode=any(Path(spec.origin).parent.glob("utils/__pycache__/show_pickle.*")),
    )


def of_trial(on_gpu: bool) -> RunsOn:
    """What changes the generated code besides the versions."""
    import torch

    return RunsOn(
        torch=str(torch.__version__),
        threads=torch.get_num_threads(),
        vector_isa=torch.backends.cpu.get_cpu_capability(),
        gpu=torch.cuda.get_device_name() if on_gpu else None,
    )


def examine() -> Examined:
    """For `doctor`: really import everything."""
    import torch

    try:
        import triton

        triton_error = None if hasattr(triton, "jit") else "the package is incomplete"
    except Exception as error:
        triton_error = str(error)
    cards = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    return Examined(
        torch=str(torch.__version__),
        triton_error=triton_error,
        compiler=shutil.which(os.environ.get("CXX", "g++")),
        python_headers=os.path.exists(f"{sysconfig.get_path('include')}/Python.h"),
        setuptools=importlib.util.find_spec("setuptools") is not None,
        cards=[{name: getattr(card, name) for name in _CARD_FIELDS if hasattr(card, name)} for card in cards],
    )


def collect() -> CollectedEnv:
    from torch.utils import collect_env

    return CollectedEnv(collect_env.get_pretty_env_info())
