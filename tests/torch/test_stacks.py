"""The stacks that people train and serve with. With `flawed`, a program reaches a real bug of torch's."""

from importlib.util import find_spec

import pytest
from support import CASES, pinned

STACKS = CASES / "stacks"
long = pytest.mark.long


def needs(package):
    return [long, pytest.mark.skipif(not find_spec(package), reason=f"needs {package}")]


PROGRAMS = [
    pytest.param("serving_routes", ["optimize"], ["kernels", "graph"]),
    pytest.param("serving_routes", ["standalone"], ["kernels"]),
    pytest.param("serving_routes", ["aot"], ["kernels"], marks=pinned),  # torch 2.9 has it behind a setting
    pytest.param("lightning_module", [], ["kernels", "graph"], marks=needs("lightning")),
]
HEALTHY_ONLY = [
    pytest.param("accelerate_autocast", [], ["kernels", "graph", "call"], marks=needs("accelerate")),
    pytest.param("int8_weights", [], ["kernels", "graph", "call"], marks=needs("torchao")),
]


@pytest.mark.parametrize(("name", "args", "levels"), PROGRAMS + HEALTHY_ONLY)
def test_a_healthy_stack_passes(verdict, name, args, levels):
    trial = verdict(STACKS / f"{name}.py", args).trial
    assert (trial.status, trial.coverage.levels) == ("pass", levels), trial
    assert trial.coverage.compared == trial.coverage.calls


@pytest.mark.parametrize(("name", "args", "levels"), PROGRAMS)
def test_a_flawed_stack_fails(verdict, name, args, levels):
    found = verdict(STACKS / f"{name}.py", [*args, "flawed"])
    assert (found.trial.status, found.trial.kind) == ("fail", "mismatch"), found.trial
    assert "Inductor's kernels differ" in found.failure.explanation.text


def test_an_artifact_from_disk_is_no_pass(verdict):
    script = """
        import sys
        from torch._inductor import CompiledArtifact
        if sys.argv[1:]:
            CompiledArtifact.load(path="saved.bin", format="binary")(torch.eye(9))
        else:
            from torch.fx.experimental.proxy_tensor import make_fx
            graph = make_fx(lambda x: (x @ x,))(torch.eye(9))
            made = torch._inductor.standalone_compile(graph, [torch.eye(9)], dynamic_shapes="from_example_inputs")
            made.save(path="saved.bin", format="binary")
        torch.compile(torch.sin, backend="eager")(torch.ones(3))
    """
    assert verdict(script, in_place=True).trial.status == "pass"
    trial = verdict(script, ["load"]).trial
    assert trial.status == "inconclusive" and "loaded from a cache or a file" in trial.reason, trial
