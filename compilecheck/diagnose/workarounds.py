"""Workarounds, each proved by running the very lines that are offered."""

from dataclasses import dataclass

from compilecheck.diagnose import stage
from compilecheck.diagnose.session import Session
from compilecheck.diagnose.size import Finding
from compilecheck.execution.oracle import Request
from compilecheck.model import Workaround

_ENOUGH = 3
_MOST_OPERATORS = 6
_INDUCTOR, _FUNCTORCH, _DYNAMO = "torch._inductor.config", "torch._functorch.config", "torch._dynamo.config"
# Least invasive first: the setting, its value, and the devices on which it does anything.
_SETTINGS = [
    (f"{_INDUCTOR}.split_reductions", False, "gpu"),
    (f"{_INDUCTOR}.triton.persistent_reductions", False, "gpu"),
    (f"{_INDUCTOR}.cpp.enable_tiling_heuristics", False, "cpu"),
    (f"{_INDUCTOR}.unroll_reductions_threshold", 1, "any"),
    (f"{_INDUCTOR}.layout_optimization", False, "any"),
    (f"{_INDUCTOR}.comprehensive_padding", False, "any"),
    (f"{_INDUCTOR}.emulate_precision_casts", True, "any"),
    (f"{_INDUCTOR}.loop_ordering_after_fusion", False, "gpu"),
    (f"{_INDUCTOR}.inplace_buffers", False, "any"),
    (f"{_INDUCTOR}.allow_buffer_reuse", False, "any"),
    (f"{_INDUCTOR}.joint_graph_constant_folding", False, "any"),
    (f"{_INDUCTOR}.pattern_matcher", False, "any"),
    (f"{_INDUCTOR}.epilogue_fusion", False, "any"),
    (f"{_INDUCTOR}.cpp.simdlen", 1, "cpu"),
    (f"{_INDUCTOR}.max_fusion_size", 1, "any"),
    (f"{_FUNCTORCH}.cse", False, "any"),
    (f"{_FUNCTORCH}.donated_buffer", False, "any"),
    (f"{_DYNAMO}.automatic_dynamic_shapes", False, "any"),
    (f"{_DYNAMO}.capture_scalar_outputs", True, "any"),
]
_FALLBACK = """\
from torch._inductor import decomposition, lowering
op = torch.ops.{operator}
decomposition.decompositions.pop(op, None)
decomposition.fast_random_decomps.cache_clear()
lowering.make_fallback(op, warn=False, override_decomp=True)"""


@dataclass
class _Candidate:
    title: str
    code: str
    request: Request


def search(session: Session, found: Finding, suspects: list[stage.Step]) -> None:
    """Uses the ablation's results, so run that first."""
    session.progress.step("trying workarounds")
    report, width = session.report, session.runner.jobs
    for tier in _tiers(found.request, suspects, report.ablation.first_failing_backend):
        for start in range(0, len(tier), width):
            batch = tier[start : start + width]
            for candidate, verdict in zip(batch, session.oracle.ask_all(each.request for each in batch)):
                # Only a pass counts. Another error is no workaround.
                if verdict.trial.status == "pass" and len(report.workarounds) < _ENOUGH:
                    compared = not verdict.trial.compile_only
                    report.workarounds.append(
                        Workaround(title=candidate.title, code=candidate.code, values_compared=compared)
                    )
            if len(report.workarounds) >= _ENOUGH:
                return
        if report.workarounds and tier and tier[0].title.startswith("dynamic"):
            return  # giving up Inductor is offered only when nothing else works


def _tiers(base: Request, suspects: list[stage.Step], first_failing: str | None) -> list[list[_Candidate]]:
    def code(title: str, lines: str) -> _Candidate:
        return _Candidate(title, lines, base.varied(title, setup=lines))

    def option(name: str, value: object) -> _Candidate:
        return _Candidate(
            f"{name}={value}", f"torch.compile(..., {name}={value!r})", stage.with_option(base, name, value)
        )

    operators = list(dict.fromkeys(step["name"] for step in suspects if step["name"].startswith(("aten.", "prims."))))
    device = "cpu" if base.place.environment.device == "cpu" else "gpu"
    settings = [
        code(
            f"{name.partition('config.')[2]}={value}", f"import {name.partition('.config')[0]}.config\n{name} = {value}"
        )
        for name, value, devices in _SETTINGS
        if devices in (device, "any") and (first_failing in ("inductor", None) or not name.startswith(_INDUCTOR))
    ]
    fallbacks = [code(f"run {name} in ATen", _FALLBACK.format(operator=name)) for name in operators[:_MOST_OPERATORS]]
    options = [option("dynamic", False), option("dynamic", True), option("fullgraph", False)]
    backends = stage.BACKENDS[: stage.BACKENDS.index(first_failing)] if first_failing else stage.BACKENDS[:-1]
    return [fallbacks, settings, options, [option("backend", backend) for backend in backends[-1:]]]
