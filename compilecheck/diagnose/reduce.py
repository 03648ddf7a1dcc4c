"""`reduce`: the smallest script that still fails in the same way."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from compilecheck import folders
from compilecheck.diagnose.session import Session
from compilecheck.diagnose.size import Finding
from compilecheck.logs import parse
from compilecheck.reduction import graph, passes, standalone
from compilecheck.report.model import Failure, Reduction
from compilecheck.running.oracle import OutOfBudget
from compilecheck.running.placement import Place
from compilecheck.running.request import Answer, Request
from compilecheck.targets import target as targets
from compilecheck.verdicts import signature

DEFAULT_BUDGET = 600.0
_MOST_GRAPHS = 8


def request_for(source: str, place: Place, failure: Failure) -> Request:
    # In an empty folder, so that the script cannot lean on the target's neighbours.
    target = targets.from_source("repro.py", folders.cache() / "reduction" / "repro.py", source)
    if place.environment.device != "cpu":  # nothing may put its tensors on the GPU for it
        target = replace(target, names_cuda=True)
    # It carries its compile options itself, so nothing may override them.
    plain = replace(place.settings, backend=None, mode=None, dynamic=None, fullgraph=None)
    # A wrong value is known by its function's name, which the script does not keep.
    return Request(target, replace(place, settings=plain), extra={"function": failure.raised_in})


class _Reducer:
    def __init__(self, session: Session, found: Finding, on_better: Callable[[str], None]) -> None:
        self.session, self.found, self.on_better = session, found, on_better
        self.failure = failure = found.failure
        place = found.request.place
        timeout = place.settings.timeout or found.request.target.timeout
        if failure.kind != "timeout":  # a candidate that takes far longer is not worth waiting for
            timeout = max(30, 4 * session.oracle.ask(found.request).trial.seconds)
        self.place = replace(place, settings=replace(place.settings, timeout=timeout))
        self.operators: int | None = None

    def request(self, source: str) -> Request:
        request = request_for(source, self.place, self.failure)
        cubins = "now" if self.failure.stage == "triton_compile" else "never"
        return replace(request.varied("reduction", cubins=cubins, needs_analysis=True), scratch=True)

    def first_that_fails(self, sources: list[str]) -> int | None:
        requests = (self.request(source) if passes.is_plausible(source) else None for source in sources)
        position = self.session.oracle.first(requests, lambda verdict: verdict.answer(self.failure) is Answer.SAME)
        if position is not None:
            self.keep(sources[position])
        return position

    def keep(self, source: str) -> None:
        self.session.report.reduction = Reduction(
            source=source, lines=passes.count_lines(source), stopped="interrupted"
        )
        self.session.progress.step(f"reducing: {passes.count_lines(source)} lines")
        self.on_better(source)

    def graphs(self) -> Iterator[graph.Graph]:
        """The captured graphs, in each way of making their inputs up."""
        base, oracle = self.found.request, self.session.oracle
        facts = oracle.ask(base.probing("capturing graphs", capture=True)).facts
        options = facts.get("compile_options", {})
        on_gpu = self.place.environment.device != "cpu"
        backward = self.failure.direction == "backward" and bool(facts.get("backward"))
        style = graph.Style(options, backward, self.failure.kind, on_gpu, self.place.environment.device == "profile")
        for literal in (False, True):
            for captured in facts.get("captured", [])[::-1][:_MOST_GRAPHS]:
                yield graph.Graph(captured, replace(style, literal_inputs=literal))

    def run(self) -> str | None:
        graphs = list({each.script(each.nodes): each for each in reversed(list(self.graphs()))}.values())[::-1]
        chosen = self.first_that_fails([each.script(each.nodes) for each in graphs])
        if chosen is not None:
            source, self.operators = graph.shrink_graph(graphs[chosen], self.first_that_fails)
        else:
            request = self.found.request
            source = standalone.script(
                request.target, request.params, request.place.settings, self.place.environment.device
            )
            if self.first_that_fails([source]) is None:
                return None
            source = passes.shrink_source(source, self.first_that_fails)
        return passes.shrink_sizes(source, self.first_that_fails)

    def verify(self, source: str) -> tuple[str, str | None]:
        """The final script, and how it was checked."""
        oracle, request = self.session.oracle, self.request(source)
        if self.place.environment.device == "profile" or self.failure.kind == "timeout":
            same = oracle.ask(replace(request, fresh=True)).answer(self.failure) is Answer.SAME
            why = (
                "on a GPU profile; plain python needs a GPU"
                if self.failure.kind != "timeout"
                else "under the same timeout"
            )
            return source, f"in a fresh process, {why}" if same else None
        for candidate in dict.fromkeys(
            [source, standalone.asserting(source) if self.failure.kind == "mismatch" else source]
        ):
            if self._fails_plainly(oracle.run_plain(self.request(candidate))):
                return candidate, "with plain python in a fresh process"
        return source, None

    def _fails_plainly(self, facts: dict[str, object]) -> bool:
        found = [signature.of_error(error) for error in parse.errors_in(str(facts.get("output", "")))]
        if not facts.get("result") or not found:
            return False
        if self.found.signature == signature.CORRUPTION:
            return found[-1].kind == "signal" or found[-1].exception == "AssertionError"
        if self.failure.kind == "missing_error":
            return found[-1].exception == self.failure.exception
        if self.failure.kind == "mismatch":
            return found[-1].exception == "AssertionError" and not found[-1].in_compiler
        return found[-1].id == self.found.signature


def reduce(session: Session, found: Finding, on_better: Callable[[str], None] = lambda source: None) -> None:
    """`on_better` gets each smaller script as it is found, so that an interruption loses nothing."""
    report = session.report
    session.progress.step("reducing")
    reducer = _Reducer(session, found, on_better)
    stopped = "nothing more could be removed"
    with session.share_of_budget(0.9):
        try:
            reducer.run()
        except OutOfBudget:
            stopped = "budget"
    if report.reduction is None:
        why = (
            "the budget ran out"
            if stopped == "budget"
            else "the failure did not show in a self-contained copy of the target"
        )
        session.note(f"No reproducer: {why}.")
        return
    source, verified = report.reduction.source, None
    session.progress.step("checking the reproducer")
    with contextlib.suppress(OutOfBudget):
        source, verified = reducer.verify(source)
    on_better(source)
    report.reduction = Reduction(
        source=source, lines=passes.count_lines(source), operators=reducer.operators, verified=verified, stopped=stopped
    )
    if not verified:
        session.note("The reproducer fails under compilecheck, but was not seen to fail with plain python.")
