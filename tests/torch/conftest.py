from dataclasses import replace

import pytest

from compilecheck.protocol.probes import Setup

EDIT_KERNELS = """
from torch._inductor.codegen.triton import TritonKernel
generate = TritonKernel.codegen_kernel
TritonKernel.codegen_kernel = lambda *args, **kwargs: generate(*args, **kwargs).replace(*{!r})
"""


@pytest.fixture
def simulate(session, request_for):
    """A verdict without Triton's compile, which takes most of the time. `change` edits Inductor's kernels."""

    def run(script, change=None, **options):
        probes = (Setup(EDIT_KERNELS.format(change)),) if change else ()
        request = replace(request_for(script, **options), cubins="never", probes=probes).unlisted()
        return session.oracle.ask(request)

    return run
