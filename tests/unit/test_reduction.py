"""Shrinking scripts and graphs, against predicates that read the text."""

import ast

from compilecheck.protocol.probes import CapturedGraph, TensorSketch
from compilecheck.reduction import graph, passes

SCRIPT = """
import os
import torch

def unused(x):
    return x * 2

def f(x):
    y = x.sin()
    if os.environ:
        print("noise")
    return y.cumsum(0)

n = 300
torch.compile(f)(torch.randn(n))
"""


def first_where(fails):
    return lambda sources: next(
        (n for n, text in enumerate(sources) if passes.is_plausible(text) and fails(text)), None
    )


def test_a_script_keeps_only_what_the_failure_needs():
    needed = ("cumsum", "torch.compile(f)(")
    small = passes.shrink_source(SCRIPT, first_where(lambda text: all(part in text for part in needed)))
    assert all(part in small for part in needed) and not any(part in small for part in ("unused", "noise", "import os"))


def test_a_size_shrinks_but_not_below_the_failure():
    def size(text):
        return next(node.value.value for node in ast.parse(text).body if isinstance(node, ast.Assign))

    assert 17 <= size(passes.shrink_sizes(SCRIPT, first_where(lambda text: size(text) >= 17))) <= 32


def test_a_graph_shrinks_to_its_culprit_with_an_input_laid_out_as_it_was():
    code = "def forward(self, x):\n    a = x.sin()\n    b = a.t()\n    c = b.argmin(1)\n    d = c + 1\n    return (d,)"
    dense, transposed = (
        TensorSketch(*each, "torch.float32", False, False, -1, 1) for each in (([2, 3], [3, 1]), ([3, 2], [1, 3]))
    )
    index = TensorSketch([3], [1], "torch.int64", False, False, 0, 1)
    captured = CapturedGraph(code, {"x": dense, "a": dense, "b": transposed, "c": index, "d": index}, False, {}, True)
    whole = graph.Graph(captured, graph.Style({}, False, "mismatch", False, False))
    script, operators = graph.shrink_graph(whole, first_where(lambda text: "argmin" in text))
    assert operators == 1 and "x = torch.randn(2, 3).permute(1, 0)" in script and "assert_close" in script
