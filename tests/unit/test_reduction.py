"""The scripts that a reduction writes, with made-up verdicts."""

import ast
import re
from dataclasses import replace

import pytest

from compilecheck.protocol.probes import CapturedGraph, TensorSketch
from compilecheck.reduction import graph, inputs, passes, sizes, standalone
from compilecheck.targets import recording

CODE = """
def forward(self, a, b):
    sine = a.sin()
    total = sine + b
    pooled = torch.avg_pool1d(total, 3, 3, 0, True)
    return (pooled,)
"""
ROW = TensorSketch([1, 14], [14, 1], "torch.float32", False, True, -2, 2, repr([[0.5] * 14]))
CAPTURED = CapturedGraph(CODE, dict.fromkeys(["a", "b", "sine", "total", "pooled"], ROW), False, {}, True)
STYLE = graph.Style({}, True, "mismatch", False, False)


def first_with(*words):
    return lambda scripts: next((n for n, text in enumerate(scripts) if all(word in text for word in words)), None)


def test_a_reproducer_holds_eager_and_compiled_against_float64():
    smallest, nodes = graph.shrink_graph(graph.EditableGraph(CAPTURED, STYLE), first_with("avg_pool1d"))
    script, plain = smallest.asserting(nodes, sizes.name_sizes(smallest.script(nodes), first_with())[0])
    assert len(nodes) == 1 and passes.count_lines(script) <= 13 and passes.is_plausible(script)
    assert "float64 = torch.autograd.grad(f(x.double()).sin().sum(), [x])" in script
    assert "x_dim1 = 14\nx = torch.randn(1, x_dim1)" in script
    assert script.endswith("assert_close(compiled, float64, **close)  # fails\n")
    assert plain.endswith("assert_close(compiled, eager, equal_nan=True)\n")


@pytest.mark.parametrize("is_named", [True, False])
def test_a_script_that_draws_again_has_the_same_sizes(is_named):
    whole = graph.EditableGraph(CAPTURED, STYLE)
    script = whole.script(whole.nodes)
    script = sizes.name_sizes(script, first_with())[0] if is_named else script
    again = graph.drawing_again(script)
    assert passes.is_plausible(again) and "\n    x0 = torch.randn(1, " in again
    assert recording.of_text(again, False, False).params == recording.of_text(script, False, False).params


def test_only_the_inputs_that_must_keep_their_real_values():
    real = graph.with_each_kind_of_input(CAPTURED, STYLE)[-1]
    smallest, nodes = graph.shrink_graph(real, first_with(".sin()\n", " + ", "x1 = torch.tensor("))
    assert smallest.script(nodes).count("0.5") == 14 and "x0 = torch.empty((1, 14)).uniform_" in smallest.script(nodes)


def test_real_values_come_after_all_made_up_ones_and_are_marked():
    odd = replace(ROW, odd={"huge": "7654321.0"}, ordinary=["0.77"])
    constant = replace(ROW, values=None, low=0.4321, high=0.4321)
    captured = replace(CAPTURED, values={**CAPTURED.values, "a": odd, "b": constant})
    scripts = [each.script(each.nodes) for each in graph.plainest_first([(captured, STYLE), (CAPTURED, STYLE)])]
    real = [any(value in script for value in ("7654321", "0.77", "0.4321", "0.5, 0.5")) for script in scripts]
    assert real == [False] * 5 + [True] * 3 == ["# real values" in script for script in scripts]


def test_a_made_up_whole_number_is_not_the_real_one():
    ids = TensorSketch([1], [1], "torch.int64", False, False, 4815162, 4815162, "[4815162]")
    assert inputs.made_up(ids, "ordinary", False, False, False).startswith("torch.randint(4000000, 4000001,")
    assert "-2147483648" in inputs.made_up(replace(ids, low=-(2**31)), "ordinary", False, False, False)


def test_a_recording_loads_its_inputs_under_the_programs_settings():
    setting = "torch._inductor.config.freezing = True"
    recorded = graph.EditableGraph(CAPTURED, replace(STYLE, files={"a": "/private/a.pt"}, settings=(setting,)))
    script = recorded.script(recorded.nodes)
    assert "x0 = torch.load('/private/a.pt').requires_grad_()" in script
    assert script.index("import torch._inductor.config") < script.index(setting)


def test_checks_are_added_to_torch_compile_only():
    source = "import torch\n@torch.compiler.disable\ndef g(): print('torch.compile')\ntorch.compile(g)()"
    *_, function, call = ast.parse(standalone.asserting(source)).body
    assert ast.unparse(function) == "@torch.compiler.disable\ndef g():\n    print('torch.compile')"
    assert ast.unparse(call) == "checked_compile(g)()"


def test_sizes_that_shrink_to_one_number_stay_apart():
    named, _ = sizes.name_sizes("import torch\nx = torch.randn(4, 14)\ntorch.compile(torch.sin)(x)\n", first_with())
    assert "x_dim0, x_dim1 = 2, 2\nx = torch.randn(x_dim0, x_dim1)" in passes.shrink_sizes(named, lambda scripts: 0)


def test_equal_sizes_share_a_name_only_if_they_must_be_equal():
    def first_that_multiplies(scripts):
        shapes = (re.findall(r"\d+", script) for script in scripts)
        return next((number for number, (_, inner, rows, _) in enumerate(shapes) if inner == rows), None)

    named, values = sizes.name_sizes("x = randn(8, 8)\nw = randn(8, 8)\n", first_that_multiplies)
    assert named.endswith("x = randn(x_dim0, x_dim1)\nw = randn(x_dim1, w_dim1)\n")
    assert values == {"x_dim0": 8, "x_dim1": 8, "w_dim1": 8}


def test_equal_sizes_that_were_not_seen_to_be_tied_have_a_name_each():
    named, _ = sizes.name_sizes("x = randn(8, 8)\n", lambda scripts: None)
    assert named.endswith("x = randn(x_dim0, x_dim1)\n")


def test_a_search_over_a_recording_never_makes_a_huge_tensor():
    text = "n, m, k = 8, 4096, 3\nx = torch.randn(n, m, 4096)\ny = torch.randn(k)\n"
    ranges = {name: each.range for name, each in recording.of_text(text, True, False).params.items()}
    assert (ranges["n"], ranges["m"], ranges["k"]) == ((1, 16), (1, 8192), (1, 512))


def test_only_the_settings_that_the_failure_needs_stay():
    lines = ("torch._inductor.config.freezing = True", "torch._dynamo.config.verbose = True")
    smallest, nodes = graph.shrink_graph(
        graph.EditableGraph(CAPTURED, replace(STYLE, settings=lines)), first_with("freezing")
    )
    assert "freezing" in smallest.script(nodes) and "_dynamo" not in smallest.script(nodes)


def test_a_script_leaves_out_the_options_that_are_torchs_defaults():
    options = {"backend": "inductor", "mode": None, "fullgraph": False, "dynamic": False}
    whole = graph.EditableGraph(CAPTURED, replace(STYLE, options=options))
    assert "torch.compile(f, dynamic=False)(" in whole.script(whole.nodes)


@pytest.mark.parametrize("is_needed", [True, False])
def test_autocast_stays_only_if_the_failure_needs_it(is_needed):
    captured = replace(CAPTURED, autocast={"cpu": "torch.bfloat16"})
    fails = first_with("autocast" if is_needed else "avg_pool1d")
    smallest, nodes = graph.shrink_graph(graph.EditableGraph(captured, STYLE), fails)
    assert ("autocast" in smallest.script(nodes)) == is_needed


@pytest.mark.parametrize(("least", "lowered", "one_trial"), [(2, "2, 2", True), (9, "2, 9", False)])
def test_all_sizes_are_lowered_at_once_if_the_failure_allows(least, lowered, one_trial):
    tried = []

    def first_that_fails(scripts):
        tried.extend(scripts)
        return 0 if int(scripts[0].split(", ")[-1]) >= least else None

    assert passes.shrink_sizes("a, b = 40, 14\n", first_that_fails) == f"a, b = {lowered}\n"
    assert (len(tried) == 1) == one_trial


def test_the_odd_values_of_a_large_input_are_tried_one_kind_at_a_time():
    odd = replace(ROW, values=None, odd={"inf": "inf", "nan": "nan"}, ordinary=["0.5"])
    captured = replace(CAPTURED, values=dict.fromkeys(CAPTURED.values, odd))
    scripts = [each.script(each.nodes) for each in graph.with_odd_values(captured, STYLE)]
    choices = [script.partition("x0 = torch.tensor(")[2].partition(")")[0] for script in scripts]
    assert [each.partition("-0.3, ")[2] for each in choices] == ["inf]", "nan]", "inf, nan]"]
    assert "from math import inf" in scripts[0] and not graph.with_odd_values(CAPTURED, STYLE)


@pytest.mark.parametrize(
    "code",
    ["a.add_(b)", "torch.ops.aten.add_.Tensor(a, b)", "torch.add(b, b, out=a)", "operator.iadd(a, b)"],
)
def test_each_call_of_a_graph_that_writes_gets_its_own_inputs(code):
    captured = replace(CAPTURED, code=f"def forward(self, a, b):\n    total = {code}\n    return (total,)")
    writing = graph.EditableGraph(captured, replace(STYLE, backward=False))
    script, _ = writing.asserting(writing.nodes, writing.script(writing.nodes))
    assert "eager = f(x0.clone(), x1.clone())\ncompiled = torch.compile(f)(x0.clone(), x1.clone())" in script


def test_a_tensor_whose_items_are_set_is_compared_too():
    captured = replace(CAPTURED, code="def forward(self, a, b):\n    a[0] = b\n    total = b.add_(1)\n    return ()")
    writing = graph.EditableGraph(captured, replace(STYLE, backward=False))
    assert "    x1[0] = x0\n    y0 = x0.add_(1)\n    return y0, x1\n" in writing.script(writing.nodes)
