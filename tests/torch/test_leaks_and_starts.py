"""Memory that grows only when compiled, and a second start, with real torch."""

from dataclasses import replace

import pytest

from compilecheck.trial.purpose import Purpose

KEEPS = """
kept = []

def backend(graph, inputs):
    def run(*args):
        results = graph(*args)
        {in_backend}
        return results
    return run

step = torch.compile(lambda x: x.sin(), backend=backend)
for _ in range(30):
    y = step(torch.randn(512, 512))
    {in_program}
"""
CYCLE = "garbage = [results]; garbage.append(garbage)"
DAMAGED_BY_LOADING = """
from torch._inductor.output_code import CompiledFxGraph

load = CompiledFxGraph.after_deserialization

def damaged(graph, *args):
    path = load(graph, *args)
    call = graph.current_callable
    graph.current_callable = lambda inputs: [y + {error} for y in call(inputs)]
    return path

CompiledFxGraph.after_deserialization = damaged
torch.compile(lambda x: x @ x)(torch.randn(4, 4))
"""


@pytest.mark.parametrize(
    ("in_backend", "in_program", "status", "grows"),
    [("kept.append(results)", "", "fail", True), ("", "kept.append(y)", "pass", True), (CYCLE, "", "pass", False)],
)
def test_only_the_compilers_growth_fails(verdict, in_backend, in_program, status, grows):
    trial = verdict(KEEPS.format(in_backend=in_backend, in_program=in_program)).trial
    assert trial.status == status
    assert trial.memory_growth.bytes_per_step == pytest.approx(grows << 20, rel=0.05)


@pytest.mark.parametrize(("error", "has_caches"), [(0, False), (1, False), (1, True)])
def test_a_second_start_loads_the_first_ones_code(session, request_for, tmp_path, monkeypatch, error, has_caches):
    (tmp_path / "inductor" / ("fxgraph" if has_caches else "other")).mkdir(parents=True)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "inductor"))
    request = request_for(DAMAGED_BY_LOADING.format(error=error), every_call=True)
    found = session.oracle.ask(replace(request, purpose=Purpose.CHECK))
    assert found.trial.second_start.misses == []
    assert (found.trial.status, found.failure and found.failure.fault) == (
        ("fail", "cache") if error else ("pass", None)
    )
