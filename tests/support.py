import json
import time
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[1]
CASES = ROOT / "tests" / "cases"
FIXTURES = ROOT / "tests" / "fixtures"
FORMAT_1 = FIXTURES / "format-1"
HOSTILE = "=1+1 <script>alert(1)</script> [bold red]x[/] ![a](b) ``` | @someone \x1b[2J\x00\n::error::x\n# big"
TORCH = version("torch").partition("+")[0]

pinned = pytest.mark.skipif(TORCH != "2.12.1", reason="needs the bugs of torch 2.12.1")


class Printed:
    """What a command printed, and its exit code."""

    def __init__(self, code, out, err):
        assert code != 4, err
        self.code, self.out, self.err = code, out, err
        self.text = " ".join(out.split())

    @property
    def report(self):
        return json.loads(self.out)


def planted(condition, effect="y + 1", body="x.sin()", setup="x = torch.randn(n)"):
    """A script with a compiler bug of our own making, the same on every torch and every processor."""
    return f"""
n = 20

def backend(graph, inputs):
    def run(*args):
        y, *rest = graph(*args)
        return ({effect} if {condition} else y, *rest)
    return run

{setup}
result = torch.compile(lambda x: {body}, backend=backend)(x)
"""


def editing_kernels(old, new):
    """Code that plants a bug in each Triton kernel that Inductor generates."""
    return f"""
from torch._inductor.codegen.triton import TritonKernel
generate = TritonKernel.codegen_kernel
TritonKernel.codegen_kernel = lambda *args, **kwargs: generate(*args, **kwargs).replace({old!r}, {new!r})
"""


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def processes_marked(mark):
    """Live processes whose environment holds TEST_MARK=mark, as all descendants of a command do."""
    found = []
    for process in psutil.process_iter():
        try:
            if process.environ().get("TEST_MARK") == mark and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
        except psutil.Error:
            continue
    return found
