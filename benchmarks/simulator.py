"""The simulator against Triton's stock interpreter, on the kernels of a small transformer's training step.

`python benchmarks/simulator.py` records each launch of one step under the h100 profile, and runs it again on
both. The stock interpreter has no libdevice, so it is lent the simulator's. Times are CPU seconds.
"""

import copy
import importlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

from compilecheck.running import profiles

LAYERS, BATCH, TOKENS, WIDTH, VOCABULARY = 1, 2, 32, 64, 128


def record(file: str) -> None:
    from compilecheck.worker.devices.profile import ProfileDevice
    from compilecheck.worker.patches import Patches

    device, patches, launches = ProfileDevice(profiles.load("h100"), Path(file).parent), Patches(), []
    device.prepare(patches)
    device._simulation.start(seconds=1e9, timeout_restarts=False)
    torch.set_default_device("cuda")

    def keep(kernel: Any, grid: Any, values: dict[str, Any], types: Any, *_: Any) -> None:
        source = Path(kernel.fn.__code__.co_filename).read_text()
        launches.append((kernel.fn.__name__, source, grid, plain(values), types))

    patches.before(device._simulation, "_launch", keep)
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0.0, "gelu", batch_first=True, norm_first=True)
    model = torch.nn.Sequential(
        torch.nn.Embedding(VOCABULARY, WIDTH),
        *(copy.deepcopy(layer) for _ in range(LAYERS)),
        torch.nn.Linear(WIDTH, VOCABULARY),
    )
    tokens = torch.randint(VOCABULARY, (BATCH, TOKENS))
    torch.compile(lambda: torch.nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()))().backward()
    torch.save(launches, file)


def plain(values: dict[str, Any]) -> dict[str, Any]:
    return {name: _on_cpu(value) if torch.is_tensor(value) else value for name, value in values.items()}


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    empty = torch.empty(0, dtype=tensor.dtype, device="cpu")
    return empty.set_(tensor.untyped_storage().cpu(), tensor.storage_offset(), tensor.shape, tensor.stride())


def replay(file: str) -> None:
    """On the stock interpreter if TRITON_INTERPRET is set."""
    from compilecheck.worker.simulator.budget import Allowance
    from compilecheck.worker.simulator.launch import launch

    launches, stock, seconds = torch.load(file), "TRITON_INTERPRET" in os.environ, 0.0
    sys.path.insert(0, os.path.dirname(file))
    for number, (name, source, grid, values, types) in enumerate(launches):
        bare = re.sub(r"(?ms)^@triton_heuristics.*?^\)$|^triton_helpers.set_driver_to_gpu\(\)$", "", source)
        Path(file).with_name(f"kernel_{number}.py").write_text(bare)
        importlib.invalidate_caches()
        module = importlib.import_module(f"kernel_{number}")
        kernel, start = getattr(module, name), time.process_time()
        if stock:
            vars(module)["libdevice"] = module.triton_helpers.libdevice = Lent()
            kernel[grid](**values)
        else:
            launch(kernel, grid, values, types, Allowance())
        seconds += time.process_time() - start
    print(len(launches), seconds)


class Lent:
    def __getattr__(self, name: str) -> Any:
        import triton.language as tl
        from triton.runtime.interpreter import TensorHandle

        from compilecheck.worker.simulator import libdevice

        function = libdevice.function(f"__nv_{name}")
        return lambda x: tl.tensor(TensorHandle(function(x.handle.data), x.handle.dtype), x.type)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:

        def run(step: str, **variables: str) -> list[str]:
            command = [sys.executable, __file__, step, f"{folder}/launches.pt"]
            environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"} | variables
            return subprocess.run(
                command, env=environment, check=True, stdout=subprocess.PIPE, text=True
            ).stdout.split()

        run("record")
        (launches, ours), (_, stock) = run("replay"), run("replay", TRITON_INTERPRET="1")
    ratio = float(stock) / float(ours)
    print(f"simulator: {ratio:.0f}x  {launches} launches, ours {float(ours):.2f} s, stock {float(stock):.1f} s")


if __name__ == "__main__":
    {"record": record, "replay": replay}[sys.argv[1]](sys.argv[2]) if sys.argv[1:] else main()
