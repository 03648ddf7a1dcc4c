"""Differences that rounding explains pass, and an error of about the same size still fails."""

import pytest


@pytest.mark.parametrize(("factor", "status"), [(1.1, "fail"), (1, "pass")])
def test_jumps_in_the_gradient_of_relu_excuse_no_common_factor(first_verdict, factor, status):
    script = f"""
        def backend(graph, inputs):
            def run(*args):
                args = [each.view_as(each) for each in args]
                args[0].register_hook(lambda grad: grad * {factor})
                return graph(*args)
            return run
        layers = [part for _ in range(4) for part in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
        model = torch.compile(torch.nn.Sequential(*layers).bfloat16(), backend=backend)
        model(torch.randn(8, 64).bfloat16()).sum().backward()
    """
    trial = first_verdict(script).trial
    assert trial.status == status, trial


@pytest.mark.parametrize(("width", "status"), [(128, "fail"), (129, "pass")])
def test_jumps_in_the_gradient_of_relu_hide_no_wrong_kernel_in_half_precision(first_verdict, width, status):
    """Inductor's gradient is a third too small in the pool's last window, unless that is full."""
    script = f"""
        torch.manual_seed(0)
        first, second = torch.nn.Linear(784, {width}), torch.nn.Linear(43, 10)
        def loss(x, labels):
            hidden = torch.avg_pool1d(first(x).relu()[:, None].float(), 3, 3, ceil_mode=True)[:, 0]
            return torch.nn.functional.cross_entropy(second(hidden).relu(), labels)
        with torch.autocast("cpu"):
            result = torch.compile(loss)(torch.rand(32, 784), torch.randint(10, (32,)))
        result.backward()
    """
    trial = first_verdict(script).trial
    assert trial.status == status, trial


@pytest.mark.parametrize(
    ("loss", "backend", "status"), [("square().mean()", "'inductor'", "pass"), ("sum()", "without_gradient", "fail")]
)
def test_a_gradient_of_zero_is_right_only_where_eagers_is_mere_rounding(first_verdict, loss, backend, status):
    """The rows have length 1, so their mean square is a constant, and their sum is not."""
    script = f"""
        def without_gradient(graph, inputs):
            return lambda *args: [each.detach() + 0 * each for each in graph(*args)]
        torch.manual_seed(0)
        layer = torch.nn.Linear(64, 64).bfloat16()
        def unit_rows(x):
            h = layer(x).relu()
            return torch.nn.functional.normalize(h.float() + (0.1 * h.sin()).float())
        torch.compile(unit_rows, backend={backend})(torch.randn(64, 64).bfloat16()).{loss}.backward()
    """
    trial = first_verdict(script).trial
    assert trial.status == status, trial


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.001, "fail")])
def test_normal_numbers_in_float64_are_judged_by_the_precision_that_they_have(first_verdict, factor, status):
    script = f"""
        function = lambda x: x + torch.randn_like(x) * ({factor} if torch.compiler.is_compiling() else 1)
        torch.compile(function)(torch.ones(300, dtype=torch.float64))
    """
    trial = first_verdict(script).trial
    assert trial.status == status, trial


@pytest.mark.parametrize("mode", ["enable_grad", pytest.param("inference_mode", marks=pytest.mark.long)])
@pytest.mark.parametrize(
    ("layers", "tf32", "factor", "status"),
    [
        (1, True, 1, "pass"),
        (12, True, 1, "pass"),
        (12, True, 1.01, "fail"),
        (12, True, 0.97, "fail"),
        (1, False, 1, "fail"),
    ],
)
def test_a_kernel_may_cut_its_inputs_where_tf32_is_allowed(first_verdict, mode, layers, tf32, factor, status):
    """Triton's products do that. All terms are positive here, so the errors add up."""
    script = f"""
        torch.backends.cuda.matmul.allow_tf32 = {tf32}
        def cut(tensor):
            return (tensor.view(torch.int32) >> 13 << 13).view(torch.float32)
        def cutting(graph, inputs):
            for node in graph.graph.find_nodes(op="call_function", target=torch.matmul):
                node.target = lambda left, right: cut(left) @ cut(right)
            graph.recompile()
            return lambda *inputs: [each * {factor} for each in graph(*inputs)]
        def net(x, weight):
            for _ in range({layers}):
                x = torch.matmul(x, weight)
            return x
        x, weight = torch.rand(8, 500, device="cuda"), torch.rand(500, 500, device="cuda") / 250
        with torch.{mode}():
            torch.compile(net, backend=cutting)(x, weight)
    """
    trial = first_verdict(script).trial
    assert trial.status == status, trial


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.01, "fail")])
@pytest.mark.parametrize(
    "flow",
    [
        "torch.cond(x.sum() > 0, step, lambda x: x.sin(), (x,))",
        "torch.cond(x.sum() > 0, lambda x: -x, lambda x: x.sin(), (step(x),))",
        "torch.while_loop(lambda n, x: n < 3, lambda n, x: (n + 1, step(x)), (torch.tensor(0), x))[1]",
    ],
)
def test_a_kernel_may_cut_its_inputs_in_a_graph_with_control_flow(first_verdict, flow, factor, status):
    script = f"""
        torch.backends.cuda.matmul.allow_tf32 = True
        def cut(tensor):
            return (tensor.view(torch.int32) >> 13 << 13).view(torch.float32)
        def cutting(graph, inputs):
            for part in graph.modules():
                for node in part.graph.find_nodes(op="call_function", target=torch.matmul):
                    node.target = lambda left, right: cut(left) @ cut(right) * {factor}
                part.recompile()
            return graph
        x, weight = torch.rand(8, 500, device="cuda"), torch.rand(500, 500, device="cuda") / 250
        step = lambda x: torch.matmul(x, weight)
        torch.compile(lambda x: {flow}, backend=cutting)(x)
    """
    trial = first_verdict(script).trial
    assert (trial.status, trial.kind) == (status, "mismatch" if trial.failed else None), trial.reason


CUTTING_DOT = """
@triton.jit
def cutting_dot(left, right, acc=None, input_precision: tl.constexpr = None):
    left = (left.to(tl.int32, bitcast=True) >> 13 << 13).to(tl.float32, bitcast=True)
    right = (right.to(tl.int32, bitcast=True) >> 13 << 13).to(tl.float32, bitcast=True)
    return tl.dot(left * FACTOR, right, acc, input_precision=input_precision)
"""


@pytest.mark.parametrize("level", ["kernels", *(pytest.param(n, marks=pytest.mark.long) for n in ("graph", "call"))])
@pytest.mark.parametrize(("factor", "status"), [("1", "pass"), ("1.01", "fail")])
def test_flex_attention_may_cut_its_inputs_to_tf32_too(first_verdict, only, level, factor, status):
    """The simulated card cuts nothing by itself."""
    only(level)
    script = f"""
        from torch._inductor.codegen.triton import TritonScheduling
        from torch.nn.attention.flex_attention import flex_attention
        define, dot = TritonScheduling.define_kernel, {CUTTING_DOT.replace("FACTOR", factor)!r}
        TritonScheduling.define_kernel = lambda self, source, *rest: define(
            self, source.replace("tl.dot(", "cutting_dot(") + dot * ("tl.dot(" in source), *rest
        )
        torch.backends.cuda.matmul.allow_tf32 = True
        inputs = [torch.rand(1, 1, 128, 16, device="cuda", requires_grad=True) for _ in range(3)]
        torch.compile(flex_attention)(*inputs).square().sum().backward()
    """
    trial = first_verdict(script).trial
    assert trial.status == status, trial.reason
    assert trial.kind == "mismatch" if trial.failed else trial.coverage.gradients == 1
