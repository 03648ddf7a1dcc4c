"""What people do without compilecheck: a fresh `python` for each run, and torch's own tools."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compilecheck.running import profiles

# Without a GPU the baseline needs a profile too. To its advantage it starts no compile workers, which
# would add seconds to its exit. Autograd gets no thread of its own, because that thread often aborts a Python that
# exits right after the backward pass.
PROFILE = f"""
import os, pathlib
os.environ.update(TORCHINDUCTOR_COMPILE_THREADS="1", TRITON_DISABLE_LINE_INFO="1")
import torch
torch.autograd.set_multithreading_enabled(False)
from compilecheck.worker.devices.profile import ProfileDevice
from compilecheck.worker.patches import Patches
toolchain = pathlib.Path("toolchain").absolute()
ProfileDevice({json.dumps(profiles.BUILT_IN["h100"])}, toolchain, CUBINS).prepare(Patches())
"""
_SCAN = """
x = torch.randn(2, {dim}, dtype=torch.{dtype}, device="cuda", requires_grad="{direction}" == "backward")
y = torch.compile(lambda x: x.{op}(1).sum())(x)
if x.requires_grad:
    y.backward()
"""


def scan(
    dim: int, dtype: str = "float32", op: str = "cumprod", direction: str = "backward", cubins: bool = True
) -> str:
    # Someone who chases a crash in code generation can stop there. A sweep's pass must cover Triton, as ours does.
    profile = PROFILE.replace("CUBINS", repr("now" if cubins else "never"))
    return profile + _SCAN.format(dim=dim, dtype=dtype, op=op, direction=direction)


def scan_reduce(dim: int) -> str:
    return f"import torch\ntorch.compile(lambda x: x.cumsum(1).argmax(1))(torch.randn(2, {dim}, device='cuda'))"


def byte_min(length: int) -> str:
    setup = f"import torch\nx = torch.randint(10, 100, ({length},)).int()\n"
    return setup + "assert torch.compile(torch.amin)(x) == x.amin()"


class Plain:
    """Runs with one precompiled header, and an empty Inductor cache each time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def run(self, *args: str, **variables: str) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"TMPDIR": str(self.folder)}
        with tempfile.TemporaryDirectory(dir=self.folder) as cache:
            environment |= {"TORCHINDUCTOR_CACHE_DIR": cache, "TRITON_CACHE_DIR": f"{cache}/triton"} | variables
            command = [sys.executable, *args]
            return subprocess.run(
                command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=1800
            )

    def passes(self, script: str) -> bool:
        return self.run("-c", script).returncode == 0

    def binary_search(self, script: Callable[[int], str], low: int, high: int) -> str:
        assert self.passes(script(low)) and not self.passes(script(high))
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.passes(script(middle)) else (low, middle)
        return f"{low} / {high}"

    def sweep(self, scripts: Iterable[str], jobs: int) -> str:
        with ThreadPoolExecutor(jobs) as pool:
            return f"{sum(pool.map(self.passes, scripts))} pass"

    def compiler_bisector(self, script: Path) -> str:
        done = self.run("-m", "torch._inductor.compiler_bisector", "run", sys.executable, str(script))
        return " ".join((done.stdout.strip() or done.stderr.strip()).splitlines()[-1:])[:90]

    def minifier(self, script: Path) -> str:
        self.run(str(script), TORCHDYNAMO_REPRO_AFTER="aot", TORCHDYNAMO_REPRO_LEVEL="4")
        launcher = sorted(self.folder.rglob("minifier_launcher.py"))[-1]
        done = self.run(str(launcher), "minify", "--strict-accuracy")
        if done.returncode:  # as on torch 2.12, where it crashes in its own hash of the inputs
            return "it failed, so the ratio means nothing"
        return f"{len((self.folder / 'repro.py').read_text().splitlines())} lines"
