"""The operator, module and line behind a failure, and its identity."""

import pytest
from support import CASES, pinned

# A compiler that gets `cos` wrong for long inputs, and `tanh` for short ones.
BUGGY = """
from torch import nn
n = 20

def backend(graph, inputs):
    for node in graph.graph.nodes:
        if node.target in (torch.cos, torch.tanh) and (node.target is torch.cos) == (n > 10):
            node.target = torch.exp
    graph.recompile()
    return graph

class Wave(nn.Module):
    def forward(self, x):
        return torch.cos(x + 1)

class Block(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.fc, self.inner = nn.Linear(n, n), inner

    def forward(self, x):
        return torch.tanh(self.inner(self.fc(x)))

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(nn.ReLU()), Block(Wave())])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x
"""


def place(failure):
    found = failure.location
    return found.operator, found.module, found.source, found.call


def test_two_bugs_in_one_function_get_two_identities(session, verdict):
    script = BUGGY + "torch.compile(Net(), backend=backend)(torch.randn(3, n))"
    long, short = (verdict(script, params={"n": n}).failure for n in (20, 5))
    assert place(long) == ("torch.cos", "blocks.1.inner", "return torch.cos(x + 1)", 1)
    assert (long.location.module_class, long.location.file) == ("Wave", "script.py")
    assert short.location.operator == "torch.tanh"
    assert long.id == short.id and long.identity != short.identity
    assert [each.identity for each in session.report().failures] == [long.identity, short.identity]
    elsewhere = verdict(BUGGY + "torch.compile(Wave(), backend=backend)(torch.randn(n))").failure
    assert elsewhere.id != long.id and elsewhere.identity == long.identity


def test_a_fault_outside_the_graphs_is_blamed_on_no_operator(verdict):
    script = """
        calls = []
        def backend(graph, inputs):
            calls.append(graph)
            return (lambda *args: (graph(*args)[0] + 1,)) if len(calls) == 1 else graph
        torch.compile(lambda x: x.sin().cos(), backend=backend)(torch.randn(4))
    """
    failure = verdict(script).failure
    assert place(failure) == (None, None, None, 1) and not failure.location.operators
    assert "No part" in failure.location.note and failure.identity == failure.id


@pinned
def test_the_right_block_under_regional_compilation(verdict):
    script = """
        from torch import nn
        class Block(nn.Module):
            def forward(self, x):
                return nn.functional.avg_pool1d(x, 3, 3, ceil_mode=True)
        net = nn.Sequential(Block(), Block(), Block())
        for block in net:
            block.compile(dynamic=False)
        net(torch.randn(1, 1, 45, requires_grad=True)).sum().backward()
    """
    failure = verdict(script).failure
    line = "return nn.functional.avg_pool1d(x, 3, 3, ceil_mode=True)"
    assert place(failure) == ("aten.avg_pool2d_backward.default", "2", line, 3)
    assert failure.known.name == "avg-pool-ceil-gradient"
    assert failure.location.layers[-1].error > 0.01


@pinned
@pytest.mark.parametrize(
    ("case", "operator", "line"),
    [
        ("cummin_empty_lowering_assert", "aten.cummin.default", 7),
        ("lerp_bool_endpoints_decomp_error", "torch.lerp", 5),
    ],
)
def test_an_error_is_located(verdict, case, operator, line):
    found = verdict(CASES / "cpu" / f"{case}.py").failure.location
    assert (found.operator, found.line) == (operator, line), found


@pinned
@pytest.mark.long
def test_gradients_that_cancel_do_not_draw_the_blame_from_a_bug_before_them(verdict):
    script = """
        layers = [torch.nn.Linear(5, 5) for _ in range(6)]
        def f(x):
            x = torch.nn.functional.avg_pool1d(x, 3, 3, ceil_mode=True)
            for layer in layers:
                y = layer(x)
                x = x + (y - y.mean(0)).tanh()  # so the bias has no effect
            return x
        torch.compile(f)(torch.randn(28, 14, requires_grad=True)).sin().sum().backward()
    """
    assert verdict(script).failure.location.operator == "aten.avg_pool2d_backward.default"


@pinned
@pytest.mark.long
def test_a_crash_is_located_beside_parameters_that_need_gradients(verdict):
    script = """
        layer = torch.nn.Linear(4, 4)
        def f(x, a, b):
            y = layer(x)
            return y * (a // b)
        torch.compile(f)(torch.ones(2, 4), *torch.tensor([[-(2**31)], [-1]], dtype=torch.int32))
    """
    found = verdict(script).failure.location
    assert (found.operator, found.source) == ("aten.div.Tensor_mode", "return y * (a // b)"), found


@pinned
@pytest.mark.long
def test_two_crashes_with_one_signal_get_two_identities(verdict):
    script = """
        which = 0
        n = 1
        def quotient(a, b):
            return a // b
        def rest(a, b):
            return torch.fmod(a, b)
        torch.compile([quotient, rest][which])(*torch.tensor([[-(2**31)] * n, [-1] * n], dtype=torch.int32))
    """
    points = [{"which": 0}, {"which": 1}, {"which": 1, "n": 2}]
    first, second, again = (verdict(script, params=each) for each in points)
    assert first.failure.location.source == "return a // b"
    assert second.failure.location.source == "return torch.fmod(a, b)"
    assert first.failure.id == second.failure.id
    assert first.trial.identity != second.trial.identity == again.trial.identity


@pinned
@pytest.mark.long
def test_a_group_that_is_wrong_only_together_names_no_operator(verdict):
    found = verdict(CASES / "cpu" / "softmax_indexed_mask_keyerror.py").failure.location
    assert found.operator is None and "aten.amax.default" in found.operators, found
    assert (found.module_class, found.line) == ("MaskedSoftmax", 11)


def test_the_names_inside_a_sequential_do_not_mix_with_a_pieces_inputs(verdict):
    script = (
        BUGGY
        + "torch.compile(nn.Sequential(nn.Linear(n, 7), nn.Linear(7, 3), Wave()), backend=backend)(torch.randn(2, n))"
    )
    assert place(verdict(script).failure) == ("torch.cos", "2", "return torch.cos(x + 1)", 1)


@pytest.mark.parametrize(
    ("block", "line"),
    [
        ("torch.no_grad()", "torch.mm(x, weight, out=state)"),
        ("torch.autocast('cpu', torch.bfloat16)", "state = (x.bfloat16() @ weight).float()"),
        ("torch.inference_mode(), torch.autocast('cpu')", "state.copy_(x.bfloat16() @ weight)"),
    ],
)
def test_a_piece_keeps_the_blocks_without_which_its_operators_cannot_run(verdict, block, line):
    script = f"""{BUGGY}
def f(x, weight, state):
    with {block}:
        {line}
    return torch.cos(state + weight)

torch.compile(f, backend=backend)(torch.randn(n, n), torch.randn(n, n, requires_grad=True), torch.zeros(n, n))
"""
    assert place(verdict(script).failure) == ("torch.cos", None, "return torch.cos(state + weight)", 1)


def test_an_operator_that_works_in_place_is_tried_alone(verdict):
    script = """
        def backend(graph, inputs):
            for node in graph.graph.find_nodes(op="call_function", target=torch.nn.functional.relu):
                node.target = torch.nn.functional.silu
            graph.recompile()
            return graph
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(inplace=True))
        torch.compile(model, backend=backend)(torch.randn(8, 4))
    """
    assert place(verdict(script).failure)[:2] == ("torch.nn.functional.relu", "1")
