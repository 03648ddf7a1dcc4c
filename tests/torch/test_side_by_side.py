"""Two builds side by side. Two versions of one script stand for what another torch would make of it."""

import contextlib

import pytest
from support import TORCH

from compilecheck.diagnose import side_by_side

TRAINS = """
@torch.library.custom_op("test::work", mutates_args=())
def work(x: torch.Tensor) -> torch.Tensor:
    scratch = torch.ones({scratch})
    return x.clone()

work.register_fake(lambda x: torch.empty_like(x))
work.register_autograd(lambda ctx, grad: grad * {slope})
layer = torch.nn.Linear(8, 8)

@torch.compile(backend="aot_eager")
def step(x):
    y = layer(x)
    {extra}
    return work(y).sum()

for _ in range(2):
    step(torch.randn(4, 8)).backward()
"""


def test_a_build_that_is_larger_and_computes_something_else(session, request_for):
    old = TRAINS.format(scratch=1, slope=1, extra="pass")
    new = TRAINS.format(scratch=1 << 20, slope=2, extra="torch._dynamo.graph_break()")
    with contextlib.ExitStack() as stack:
        columns = [side_by_side.start(session, request_for(text), stack) for text in (old, new)]
        side_by_side.compare(session, columns, by_the_clock=False)
    build = columns[1].build
    (call,) = build.calls
    assert (build.verdict, call.backward, call.memory) == ("pass", True, "more")
    assert call.ratio.low <= call.ratio.median <= call.ratio.high
    assert build.peak_bytes == pytest.approx(4 << 20, rel=0.01)
    assert build.results == "differ" and "gradient of layer" in build.results_detail
    assert len(build.came) == 1 and "graph break in step" in build.came[0] and not build.went


@pytest.mark.long
def test_one_build_twice_shows_no_difference(cli, tmp_path):
    (tmp_path / "s.py").write_text("import torch\nf = torch.compile(torch.nn.GELU())\nf(torch.randn(64, 64))\n")
    run = cli("check", "--torch", f"{TORCH},{TORCH}", "--json", "-", "--", "python", "s.py")
    second = run.report["builds"][1]
    (call,) = second["calls"]
    assert (run.code, second["results"], call["memory"], second["second_start"]["misses"]) == (0, "same", "same", [])
    assert call["time"] in ("same", "cannot tell")
