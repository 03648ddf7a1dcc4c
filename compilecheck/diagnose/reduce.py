"""`reduce`: the smallest script that still fails in the same way."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from compilecheck import privacy
from compilecheck.diagnose import finding, recorded
from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.logs import parse
from compilecheck.protocol.answers import Exited
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.events import CompiledWith, RanBackward
from compilecheck.protocol.probes import CapturedGraph, CaptureGraphs
from compilecheck.reduction import arguments, graph, inputs, passes, sizes, standalone
from compilecheck.render.scrub import scrub
from compilecheck.report.result import Result
from compilecheck.report.searches import Reduction
from compilecheck.running.request import Request
from compilecheck.search.answers import Answer
from compilecheck.targets.target import SourceFile
from compilecheck.trial.purpose import Purpose
from compilecheck.verdicts import signature
from compilecheck.verdicts.answers import answer_of

DEFAULT_BUDGET = 600.0
_MOST_GRAPHS = 8
_ERROR_CHARS = 20_000


@dataclass
class Reduced:
    reduction: Reduction | None = None


class _Reducer:
    def __init__(self, session: Session, found: Finding, keep: Callable[[str], None]) -> None:
        self.session, self.found, self._tell = session, found, keep
        self.best = ""  # before this machine's paths and any secrets are taken out
        self.failure, self.place = found.failure, found.request.place
        self.candidates = recorded.Candidates(session, found)
        self.graph: graph.EditableGraph | None = None  # the one that the script was written from, if any
        self.needs_real_values = False
        self.check_was_stopped = False  # plain python ran out of time or memory
        self.sizes: dict[str, int] = {}  # of a graph's script, as they were in the program
        self.nodes: list[graph.Node] | None = None

    def keep(self, source: str) -> None:
        self.best = source
        self._tell(source)

    def first_that_fails(self, sources: list[str]) -> int | None:
        # The program may have an error of its own after the failure. Once that has gone, none may come back.
        position = self.candidates.first_that_fails(sources, self.candidates.is_valid(self.best))
        if position is not None:
            self.keep(sources[position])
        return position

    def captured(self) -> list[graph.EditableGraph]:
        """Every graph of the program, from a run that compiles nothing."""
        attempt = self.session.oracle.ask(self.found.request.probing("capturing graphs", CaptureGraphs())).attempt
        backward = self.failure.direction == "backward" and bool(attempt.last(RanBackward))
        style = recorded.style(self.found, attempt.last(CompiledWith), backward)
        return graph.plainest_first((each, style) for each in attempt.all(CapturedGraph)[::-1][:_MOST_GRAPHS])

    def run(self) -> None:
        shown = recorded.failing_graph(self.session, self.found)
        self.needs_real_values = bool(shown and shown.style.files)
        if shown and not self.needs_real_values:
            self.candidates = recorded.Candidates(self.session, self.found, from_recording=True)
            self.keep(shown.script(shown.nodes))
        elif not (self.failure.kind == "limit" and self.failure.stage == "dynamo"):  # no single graph shows that
            # A graph's script returns what the program keeps, so a wrong state is a wrong output there.
            of_graphs = replace(self.candidates, from_recording=self.failure.exception == "wrong state")
            if shown := of_graphs.first_graph(self.captured()):
                self.candidates = of_graphs
                self.keep(shown.script(shown.nodes))
        if shown:
            self.graph, self.nodes = graph.shrink_graph(shown, self.first_that_fails)
            # Named first: sizes that have shrunk to the same number would pass for one.
            named, self.sizes = sizes.name_sizes(self.graph.script(self.nodes), self.candidates.first_that_runs)
            self.keep(passes.shrink_sizes(named, self.first_that_fails))
            return
        request = self.found.request
        if isinstance(request.target, SourceFile):
            self.candidates.writes_files = True
            on_gpu = self.place.device.generates_cuda
            target = request.target

            def script(args: Sequence[str]) -> str:
                return standalone.script(replace(target, args=tuple(args)), request.params, request.settings, on_gpu)

            # Nothing is kept before this, so that no script is ever written with an argument that it does not need.
            needed = arguments.needed(
                target.args, lambda choices: self.candidates.first_that_fails(list(map(script, choices)), False)
            )
            if needed is not None:
                self.keep(script(needed))
                self._shrink_source()

    def _shrink_source(self) -> None:
        """A failure that Dynamo has by itself needs no kernels. The final check uses the script's own backend."""
        own, only_dynamo = self.candidates, replace(self.candidates, backend="eager")
        if self.failure.stage == "dynamo" and only_dynamo.first_that_fails([self.best], False) is not None:
            self.candidates = only_dynamo
        try:
            passes.shrink_sizes(passes.shrink_source(self.best, self.first_that_fails), self.first_that_fails)
        finally:
            self.candidates = own

    def verify(self, source: str) -> tuple[str, str | None, str | None]:
        """The final script, how it was checked, and what it printed."""
        if self.graph and self.nodes:
            forms = self.graph.asserting(self.nodes, source)
        elif self.failure.kind == "missing_error":
            forms = [standalone.asserting_error(source)]
        elif self.failure.kind == "mismatch":
            forms = [source, standalone.asserting(source)] if "assert" in source else [standalone.asserting(source)]
        else:
            forms = [source]
        if self.place.device.emulated or self.failure.kind in ("timeout", "limit"):
            source = forms[0] if self.graph else forms[-1]
            return source, self._verified_by_a_trial(source), None
        for form in filter(self.candidates.is_valid, forms):
            if self._fails_plainly(attempt := self.session.oracle.run_plain(self.place, form)):
                return form, "with plain python in a fresh process", _shortened(attempt.output)
            self.check_was_stopped |= bool(attempt.stopped)
        return source, None, None

    def _verified_by_a_trial(self, source: str) -> str | None:
        """For a failure that plain python cannot show."""
        if not self.candidates.is_valid(source):
            return None
        verdict = self.session.oracle.ask(replace(self.candidates.request(source), purpose=Purpose.FRESH))
        if answer_of(verdict.trial, self.failure) is not Answer.SAME:
            return None
        if self.failure.kind in ("timeout", "limit"):
            return f"in a fresh process, under the same {self.failure.kind}"
        return "in a fresh process, on a GPU profile; plain python needs a GPU"

    def _fails_plainly(self, attempt: Attempt) -> bool:
        found = [signature.of_error(error) for error in parse.errors_in(attempt.output)]
        if not (isinstance(attempt.outcome, Exited) and attempt.outcome.code and found):
            return False
        last = found[-1]
        if last.user_frame and last.user_frame.source.endswith("# passes"):  # eager is as far from float64
            return False
        if self.found.signature == signature.CORRUPTION:
            return last.kind == "signal" or last.exception == "AssertionError"
        if self.failure.kind in ("mismatch", "missing_error"):
            return last.exception == "AssertionError" and not last.in_compiler
        return last.id == self.found.signature


def _shortened(output: str) -> str:
    """A C++ compiler says what is wrong first, and then lists candidates for pages."""
    if len(output) <= _ERROR_CHARS:
        return output
    start, end = output[: _ERROR_CHARS * 3 // 4], output[-_ERROR_CHARS // 4 :]
    return "\n".join([start.rpartition("\n")[0], "[...]", end.partition("\n")[2]])


class Reducing:
    """Shrinks the program, and then checks the script that the user gets."""

    def __init__(self, session: Session, found: Finding, path: str | None, on_better: Callable[[str], None]) -> None:
        """`on_better` gets each smaller script as it is found, so that an interruption loses nothing."""
        self._session, self._path, self._on_better = session, path, on_better
        target = found.request.target
        self._private = [target.path.parent] if isinstance(target, SourceFile) else []
        self._reducer, self._answer = _Reducer(session, found, self._keep), Reduced()

    @property
    def sizes(self) -> dict[str, int]:
        """The script's variables, with the values that they had in the program."""
        return self._reducer.sizes

    def _keep(self, source: str) -> None:
        source = scrub(source, self._private)
        lines = passes.count_lines(source)
        self._answer.reduction = Reduction(
            source=source, path=self._path, lines=lines, real_values=inputs.REAL in source, stopped="interrupted"
        )
        self._session.progress.step(f"reducing: {lines} lines")
        self._on_better(source)

    def shrink(self) -> Finding | None:
        """The smallest script that fails under compilecheck."""
        session, reducer = self._session, self._reducer
        session.progress.step("reducing")
        with session.step("the reduction", self._answer) as self._result, session.oracle.budget.share(0.9):
            reducer.run()
        if self._answer.reduction is None:
            why = "the failure did not show in a self-contained copy of the target"
            if reducer.needs_real_values:
                why = "the failure needs more of the program's real values than a script can hold"
            session.note(f"No reproducer: {why if self._result.finished else 'the budget ran out'}.")
            return None
        return reducer.candidates.finding(reducer.best)

    def conclude(self) -> Result[Reduced]:
        session, reducer, answer = self._session, self._reducer, self._answer
        if not answer.reduction:
            return self._result
        source, verified, error = answer.reduction.source, None, None
        was_scrubbed = source != reducer.best
        session.progress.step("checking the reproducer")
        with session.step("the check of the reproducer", None) as check:
            source, verified, error = reducer.verify(source)
        self._keep(source)
        answer.reduction = answer.reduction.model_copy(
            update={
                "operators": reducer.nodes and len(reducer.nodes),
                "verified": verified,
                "error": error,
                "stopped": "nothing more could be removed" if self._result.finished else "budget",
            }
        )
        if not verified and (reducer.check_was_stopped or not check.finished):
            session.note("The smaller script may be a reproducer, but its run with plain python did not end in time.")
        elif was_scrubbed and not verified:
            session.note(
                "The smaller script was not seen to fail after this machine's paths and any secrets were taken out of "
                f"it. To run it, put them back where it has ... or {privacy.HIDDEN}."
            )
        elif not verified:
            session.note(
                "The smaller script is no reproducer: with plain python it does not fail, or fails in eager mode too."
            )
        self._result.conclusion = "found"
        return self._result


def reduce(
    session: Session, found: Finding, path: str | None = None, on_better: Callable[[str], None] = lambda source: None
) -> Result[Reduced]:
    reducing = Reducing(session, found, path, on_better)
    reducing.shrink()
    return reducing.conclude()


def reduce_program(
    session: Session, base: Request, path: str | None = None, on_better: Callable[[str], None] = lambda source: None
) -> Result[Any]:
    first = finding.establish(session, base)
    if first.answer is None:
        finding.note_if_fixed(session, base)
        return first
    return reduce(session, first.answer, path, on_better)
