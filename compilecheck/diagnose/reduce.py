"""`reduce`: the smallest script that still fails in the same way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from compilecheck import folders, privacy
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.logs import parse
from compilecheck.protocol.answers import Exited
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.events import CompiledWith, RanBackward
from compilecheck.protocol.probes import CapturedGraph, CaptureGraphs
from compilecheck.reduction import graph, passes, standalone
from compilecheck.render.scrub import scrub
from compilecheck.report.model import Failure, Reduction
from compilecheck.report.result import Result
from compilecheck.running.placement import Place
from compilecheck.running.request import Answer, Request
from compilecheck.targets import reading
from compilecheck.targets.target import SourceFile
from compilecheck.verdicts import signature

DEFAULT_BUDGET = 600.0
_MOST_GRAPHS = 8


@dataclass
class Reduced:
    reduction: Reduction | None = None
    runnable: str = ""  # the script before this machine's paths and any secrets were taken out


def request_for(source: str, place: Place, failure: Failure) -> Request:
    # In an empty folder, so that the script cannot lean on the target's neighbours.
    target = reading.from_source("repro.py", folders.cache() / "reduction" / "repro.py", source)
    if place.device.generates_cuda:  # nothing may put its tensors on the GPU for it
        target = replace(target, names_cuda=True)
    # It carries its compile options itself, so nothing may override them.
    plain = replace(place.settings, backend=None, mode=None, dynamic=None, fullgraph=None)
    # A wrong value is known by its function's name, which the script does not keep.
    return Request(target, replace(place, settings=plain), function=failure.raised_in)


class _Reducer:
    def __init__(self, session: Session, found: Finding, keep: Callable[[str], None]) -> None:
        self.session, self.found, self.keep = session, found, keep
        self.failure = failure = found.failure
        place = found.request.place
        timeout = place.settings.timeout or found.request.target.timeout
        if failure.kind != "timeout":  # a candidate that takes far longer is not worth waiting for
            timeout = max(30, 4 * session.oracle.ask(found.request).trial.seconds)
        settings = replace(place.settings, timeout=timeout).with_limits(found.request.limits)
        self.place = replace(place, settings=settings)
        self.operators: int | None = None

    def request(self, source: str) -> Request:
        request = request_for(source, self.place, self.failure).chasing(self.failure)
        request = request.varied("reduction", cubins="now" if self.failure.stage == "triton_compile" else "never")
        return replace(request.unlisted(), needs_analysis=True)

    def first_that_fails(self, sources: list[str]) -> int | None:
        requests = (self.request(source) if passes.is_plausible(source) else None for source in sources)
        position = self.session.oracle.first(requests, lambda verdict: verdict.answer(self.failure) is Answer.SAME)
        if position is not None:
            self.keep(sources[position])
        return position

    def graphs(self) -> Iterator[graph.Graph]:
        """The captured graphs, in each way of making their inputs up."""
        base, oracle = self.found.request, self.session.oracle
        attempt, device = oracle.ask(base.probing("capturing graphs", CaptureGraphs())).attempt, self.place.device
        options = dict((attempt.last(CompiledWith) or CompiledWith({})).options)
        backward = self.failure.direction == "backward" and bool(attempt.last(RanBackward))
        style = graph.Style(options, backward, self.failure.kind, device.generates_cuda, device.emulated)
        for literal in (False, True):
            for captured in attempt.all(CapturedGraph)[::-1][:_MOST_GRAPHS]:
                yield graph.Graph(captured, replace(style, literal_inputs=literal))

    def run(self) -> str | None:
        graphs = list({each.script(each.nodes): each for each in reversed(list(self.graphs()))}.values())[::-1]
        chosen = self.first_that_fails([each.script(each.nodes) for each in graphs])
        if chosen is not None:
            source, self.operators = graph.shrink_graph(graphs[chosen], self.first_that_fails)
        else:
            request = self.found.request
            if not isinstance(request.target, SourceFile):
                return None
            source = standalone.script(
                request.target, request.params, request.settings, self.place.device.generates_cuda
            )
            if self.first_that_fails([source]) is None:
                return None
            source = passes.shrink_source(source, self.first_that_fails)
        return passes.shrink_sizes(source, self.first_that_fails)

    def verify(self, source: str) -> tuple[str, str | None]:
        """The final script, and how it was checked."""
        oracle, request = self.session.oracle, self.request(source)
        if self.place.device.emulated or self.failure.kind in ("timeout", "limit"):
            same = oracle.ask(replace(request, fresh=True)).answer(self.failure) is Answer.SAME
            why = (
                "on a GPU profile; plain python needs a GPU"
                if self.failure.kind not in ("timeout", "limit")
                else f"under the same {self.failure.kind}"
            )
            return source, f"in a fresh process, {why}" if same else None
        for candidate in dict.fromkeys(
            [source, standalone.asserting(source) if self.failure.kind == "mismatch" else source]
        ):
            if self._fails_plainly(oracle.run_plain(self.place, candidate)):
                return candidate, "with plain python in a fresh process"
        return source, None

    def _fails_plainly(self, attempt: Attempt) -> bool:
        found = [signature.of_error(error) for error in parse.errors_in(attempt.output)]
        if not (isinstance(attempt.outcome, Exited) and attempt.outcome.code and found):
            return False
        if self.found.signature == signature.CORRUPTION:
            return found[-1].kind == "signal" or found[-1].exception == "AssertionError"
        if self.failure.kind == "missing_error":
            return found[-1].exception == self.failure.exception
        if self.failure.kind == "mismatch":
            return found[-1].exception == "AssertionError" and not found[-1].in_compiler
        return found[-1].id == self.found.signature


def reduce(
    session: Session, found: Finding, path: str | None = None, on_better: Callable[[str], None] = lambda source: None
) -> Result[Reduced]:
    """`on_better` gets each smaller script as it is found, so that an interruption loses nothing."""
    answer, target = Reduced(), found.request.target
    private = [target.path.parent] if isinstance(target, SourceFile) else []

    def keep(source: str) -> None:
        answer.runnable, source = source, scrub(source, private)
        answer.reduction = Reduction(source=source, path=path, lines=passes.count_lines(source), stopped="interrupted")
        session.progress.step(f"reducing: {answer.reduction.lines} lines")
        on_better(source)

    session.progress.step("reducing")
    reducer = _Reducer(session, found, keep)
    with session.step("the reduction", answer) as result, session.share_of_budget(0.9):
        reducer.run()
    if answer.reduction is None:
        why = "the failure did not show in a self-contained copy of the target"
        session.note(f"No reproducer: {why if result.finished else 'the budget ran out'}.")
        return result
    # What is checked is what the user gets.
    runnable, source, verified = answer.runnable, answer.reduction.source, None
    was_scrubbed = source != runnable
    session.progress.step("checking the reproducer")
    with session.step("the check of the reproducer", None):
        source, verified = reducer.verify(source)
    keep(source)
    answer.runnable = runnable
    stopped = "nothing more could be removed" if result.finished else "budget"
    answer.reduction = answer.reduction.model_copy(
        update={"operators": reducer.operators, "verified": verified, "stopped": stopped}
    )
    if not verified and was_scrubbed:
        session.note(
            "The reproducer was not seen to fail after this machine's paths and any secrets were taken out of it. "
            f"To run it, put them back where it has ... or {privacy.HIDDEN}."
        )
    elif not verified:
        session.note("The reproducer fails under compilecheck, but was not seen to fail with plain python.")
    result.conclusion = "found"
    return result
