"""Gathers what tells the likely changes from the rest: the lines of torch that a target executes under each build."""

import re
from dataclasses import replace

from compilecheck import stages
from compilecheck.diagnose.crossing import Crossing
from compilecheck.frames import frames_in
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.probes import GeneratedCode
from compilecheck.protocol.transplants import LinesRun, TraceLines
from compilecheck.report.model import Failure
from compilecheck.running.request import Request
from compilecheck.targets import recording
from compilecheck.targets.target import SourceFile
from compilecheck.transplant.ranking import Clues, Trace

# What nearly every compile executes: pointwise code, a reduction, a product of matrices, with and without backward.
_HEALTHY = """import torch

x = torch.ones(16, 32, device={device!r}, requires_grad=True)
weight = torch.ones(32, 32, device={device!r})
compiled = torch.compile(lambda x: (x @ weight * 3 + 1).relu().sum(1))
compiled(x).sum().backward()
compiled(x.detach())
"""
_NO_OPERATORS = {"compile", "tensor", "ones", "zeros", "randn", "rand", "backward", "default", "sum", "aten", "ops"}
_NO_OPERATORS |= {"Scalar", "Tensor", "dim", "requires_grad_", "manual_seed", "autograd", "grad", "torch"}


def gather(crossing: Crossing) -> Clues:
    own = [replace(crossing.request(side), probes=(TraceLines(),)) for side in (0, 1)]
    verdicts = crossing.session.oracle.ask_all([*own, *map(_healthy, own)])
    crossing.trials += len(verdicts)
    traces, failures = [_trace(verdict.attempt) for verdict in verdicts], crossing.failures
    target = own[0].target
    named = re.findall(r"\.(\w{3,})(?:\.\w+)?\(", target.text) if isinstance(target, SourceFile) else []
    before_cpp = stages.COMPILE_STAGES - {"cpp_compile"}
    return Clues(
        traces[:2],
        traces[2:],
        operators={*named, *(name for each in failures for name in _blamed(each))} - _NO_OPERATORS,
        message=" ".join(each.message for each in failures),
        frames=frames_in(failures[0].traceback),
        reaches_cpp=not own[0].place.device.generates_cuda and any(each.stage not in before_cpp for each in failures),
    )


def _healthy(traced: Request) -> Request:
    place = traced.place
    on_gpu = place.device.generates_cuda
    target = recording.of_text(_HEALTHY.format(device="cuda" if on_gpu else "cpu"), on_gpu, writes_files=False)
    chased = replace(traced.chased, call=None, stand_in=None)
    return replace(
        traced, target=target, params={}, chased=chased, place=replace(place, spec=place.spec.for_recordings)
    )


def _trace(attempt: Attempt) -> Trace:
    trace = Trace(generated="\n".join(each.text for each in attempt.all(GeneratedCode)))
    for event in attempt.all(LinesRun):
        for file, lines in event.lines.items():
            trace.lines.setdefault(file, set()).update(lines)
    return trace


def _blamed(failure: Failure) -> list[str]:
    operators = [failure.operator or "", *(failure.location.operators if failure.location else ())]
    return re.findall(r"\w{3,}", " ".join(operators))
