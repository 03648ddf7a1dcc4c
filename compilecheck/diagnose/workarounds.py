"""Workarounds, each proved by running the very lines that are offered."""

import re
from dataclasses import dataclass, field

from compilecheck.diagnose import recorded, stage
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.protocol.probes import Setup
from compilecheck.report.result import Result
from compilecheck.report.searches import Workaround
from compilecheck.running.request import Answer, Request, Verdict
from compilecheck.search.shrink import shrink

_ENOUGH = 3
_SINGLE_OPERATORS = 2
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
    (f"{_INDUCTOR}.numerics", "strict", "any"),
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
_SINCE = {f"{_INDUCTOR}.numerics": (2, 15)}  # the first release that has the setting
_FALLBACK = """\
from torch._inductor import decomposition, lowering
for op in [{operators}]:
    decomposition.decompositions.pop(op, None)
    lowering.make_fallback(op, warn=False, override_decomp=True)
decomposition.fast_random_decomps.cache_clear()"""


@dataclass
class Workarounds:
    workarounds: list[Workaround] = field(default_factory=list)


def search(session: Session, found: Finding, stages: stage.Stages) -> Result[Workarounds]:
    """Only a pass counts: another error is no workaround."""
    with session.step("the search for workarounds", Workarounds()) as result:
        _search(session, recorded.subject(session, found), stages, result.answer.workarounds)
        if not result.answer.workarounds:
            session.note("No workaround was found: every setting and backend that was tried fails too.")
    result.conclusion = "found" if result.answer.workarounds else "unknown"
    return result


def _search(session: Session, found: Finding, stages: stage.Stages, working: list[Workaround]) -> None:
    session.progress.step("trying workarounds")
    base, width = found.request, session.runner.jobs
    first_failing = stages.ablation.first_failing_backend or "inductor"

    def offer(requests: list[Request], enough: int) -> None:
        for start in range(0, len(requests), width):
            if len(working) >= enough:
                return
            for verdict in session.oracle.ask_all(requests[start : start + width]):
                if verdict.answer(found.failure) is Answer.PASS and len(working) < enough:
                    working.append(_workaround(verdict))

    operators = list(dict.fromkeys(step.name for step in stages.suspects if step.name.startswith(("aten.", "prims."))))
    offer([_in_aten(base, [name]) for name in operators[:_SINGLE_OPERATORS]], 1)
    if operators and not working:
        offer(_fewest_in_aten(session, found, operators), 1)
    device = "gpu" if base.place.device.generates_cuda else "cpu"
    release = tuple(map(int, re.findall(r"\d+", base.place.environment.torch)[:2]))
    settings = [
        _with_setting(base, name, value)
        for name, value, devices in _SETTINGS
        if devices in (device, "any")
        and (first_failing == "inductor" or not name.startswith(_INDUCTOR))
        and release >= _SINCE.get(name, ())
    ]
    options = [base.with_option(*each) for each in (("dynamic", False), ("dynamic", True), ("fullgraph", False))]
    if working:
        together = base.varied("every setting", *(each.probes[-1] for each in settings)).unlisted()
        if session.oracle.ask_all([together, *options])[0].answer(found.failure) is Answer.SAME:
            settings = []  # one might still help alone, but a further workaround is not worth a trial for each
    offer([*settings, *options], _ENOUGH)
    # Giving up part of the compiler is offered only when nothing else works.
    earlier = stage.BACKENDS[: stage.BACKENDS.index(first_failing)]
    offer([base.with_option("backend", name) for name in reversed(earlier)], 1)


def _with_setting(base: Request, name: str, value: object) -> Request:
    package, _, setting = name.partition(".config.")
    return base.varied(f"{setting}={value!r}", Setup(f"import {package}.config\n{name} = {value!r}"))


def _in_aten(base: Request, operators: list[str]) -> Request:
    code = _FALLBACK.format(operators=", ".join(f"torch.ops.{name}" for name in operators))
    return base.varied(f"run {', '.join(operators)} in ATen", Setup(code))


def _fewest_in_aten(session: Session, found: Finding, operators: list[str]) -> list[Request]:
    """When no single operator will do, start from all of them and drop as many as possible."""

    def first_that_passes(choices: list[list[str]]) -> int | None:
        requests = (_in_aten(found.request, choice).unlisted() for choice in choices)
        return session.oracle.first(requests, lambda verdict: verdict.answer(found.failure) is Answer.PASS)

    if first_that_passes([operators]) is None:
        return []
    return [_in_aten(found.request, shrink(operators, first_that_passes))]


def _workaround(verdict: Verdict) -> Workaround:
    options = ", ".join(f"{name}={value!r}" for name, value in verdict.request.overrides.given().items())
    setups = (probe.code for probe in verdict.request.probes if isinstance(probe, Setup))
    code = next(setups, f"torch.compile(..., {options})")
    return Workaround(title=str(verdict.request.variation), code=code, values_compared=not verdict.trial.compile_only)
