"""Turns the recording of a failing call into a target, so that a diagnosis need not start the program again."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from compilecheck.diagnose.finding import Finding
from compilecheck.diagnose.session import Session
from compilecheck.protocol.events import CompiledWith
from compilecheck.protocol.jobs import StandIn
from compilecheck.protocol.locating import Recorded
from compilecheck.reduction import graph, passes
from compilecheck.running.request import Chased, Request
from compilecheck.search.answers import Answer
from compilecheck.targets import recording
from compilecheck.verdicts import signature
from compilecheck.verdicts.answers import answer_of

_LEAST_TIMEOUT = 60
_BY_VALUES = ("mismatch", "signal")  # the kinds of failure that other numbers at the same size may hide


@dataclass
class Candidates:
    """Scripts that may show a failure in place of the program."""

    session: Session
    found: Finding
    from_recording: bool = False  # the operators are the culprit's, so any wrong value is the same failure
    writes_files: bool = False  # they are copies of the user's own source
    backend: str | None = None  # in place of the script's own

    def finding(self, source: str) -> Finding:
        failure, place = self.found.failure, self.found.request.place
        # The script carries its compile options itself, so the user's must not override them.
        plain = replace(place.settings, backend=self.backend, mode=None, dynamic=None, fullgraph=None)
        timeout = plain.timeout or self.found.request.target.timeout
        if failure.kind != "timeout":  # a script that takes far longer than the program is not worth waiting for
            timeout = max(_LEAST_TIMEOUT, 4 * self.session.oracle.ask(self.found.request).trial.seconds)
        plain = replace(plain, timeout=timeout)
        plain = plain.with_limits(self.found.request.limits)
        target = recording.of_text(source, place.device.generates_cuda, self.writes_files)
        # What a stranger's program has recorded is still a stranger's code.
        program = self.found.request.target
        target = replace(target, seal=program.seal, nearest_profile=program.nearest_profile)
        # A wrong value is known by its function's name, which the script does not keep.
        spec = place.spec.for_recordings
        signs = self.from_recording and failure.kind == "mismatch" and failure.id != signature.CORRUPTION
        chased = Chased(stand_in=StandIn(failure.raised_in, failure.id if signs else None, not self.writes_files))
        return Finding(Request(target, replace(place, settings=plain, spec=spec), chased=chased), failure)

    def request(self, source: str) -> Request:
        request, failure = self.finding(source).request, self.found.failure
        return request.varied("reduction", cubins="now" if failure.stage == "triton_compile" else "never").unlisted()

    def first_that_runs(self, sources: list[str]) -> int | None:
        """To its end, with the compiler off. A trial stops at the first failure, and so never sees the rest."""
        requests = (replace(self.request(source), role="eager_only") for source in sources)
        return self.session.oracle.first(requests, lambda verdict: verdict.trial.status != "invalid")

    def is_valid(self, source: str) -> bool:
        return self.found.failure.kind == "limit" or self.first_that_runs([source]) is not None

    def first_that_fails(self, sources: list[str], only_valid: bool = True) -> int | None:
        failure, start = self.found.failure, 0
        only_valid = only_valid and failure.kind != "missing_error"  # there, eager has to raise
        while True:
            requests = (self.request(source) if passes.is_plausible(source) else None for source in sources[start:])
            position = self.session.oracle.first(requests, lambda each: answer_of(each.trial, failure) is Answer.SAME)
            if position is None:
                return None
            if not only_valid or self.is_valid(sources[start + position]):
                return start + position
            start += position + 1

    def first_graph(self, graphs: list[graph.EditableGraph]) -> graph.EditableGraph | None:
        scripts: dict[str, graph.EditableGraph] = {}
        for each in graphs:
            if each.nodes:
                scripts.setdefault(each.script(each.nodes), each)
        position = self.first_that_fails(list(scripts))
        return None if position is None else list(scripts.values())[position]


def style(found: Finding, compiled_with: CompiledWith | None, backward: bool) -> graph.Style:
    device, options = found.request.place.device, dict(compiled_with.options) if compiled_with else {}
    return graph.Style(options, backward, found.failure.kind, device.generates_cuda, device.emulated)


def _recording(session: Session, found: Finding) -> Recorded | None:
    return session.oracle.culprits.recordings.get(found.failure.bug)


def _graphs(recorded: Recorded, found: Finding) -> Iterator[graph.EditableGraph]:
    """Those that need the least of the user's data and settings come first."""
    styles = [style(found, recorded.compiled_with, part.backward) for part in recorded.parts]
    yield from (graph.EditableGraph(part.graph, own) for part, own in zip(recorded.parts, styles))
    styles = [
        replace(own, settings=tuple(recorded.settings), parameters=graph.parameters_of(part.graph))
        for part, own in zip(recorded.parts, styles)
    ]
    yield from graph.plainest_first((part.graph, own) for part, own in zip(recorded.parts, styles))
    for part, own in zip(recorded.parts, styles):
        files = {name: os.path.join(part.folder, f"{name}.pt") for name in part.saved}
        yield graph.EditableGraph(part.graph, replace(own, files=files))


def failing_graph(session: Session, found: Finding) -> graph.EditableGraph | None:
    """The recorded operators with inputs on which they fail, as a trial has seen. Asking again costs no trial."""
    recorded = _recording(session, found)
    candidates = Candidates(session, found, from_recording=True)
    shown = candidates.first_graph(list(_graphs(recorded, found))) if recorded else None
    if shown is None and found.failure.kind not in ("timeout", "limit"):
        why = "no part of a graph was found to fail by itself"
        if recorded:
            why = (
                "it needs more than torch's own operators and settings, such as a kernel or a backend of the program's"
            )
        session.note(f"A recording does not show the failure, so the program itself was used: {why}.")
    return shown


def subject(session: Session, found: Finding) -> Finding:
    """What a diagnosis should vary: the recording if that shows the failure, and otherwise the program."""
    if found.is_stand_in or not _recording(session, found) or not (shown := failing_graph(session, found)):
        return found
    session.note("The searches were run on a recording of the operators at fault, not on the whole program.")
    return Candidates(session, found, from_recording=True).finding(shown.script(shown.nodes))


def with_more_draws(found: Finding) -> Finding:
    """For a search over sizes. One draw of made-up inputs can hide a wrong value, and with one seed at many sizes."""
    target, place = found.request.target, found.request.place
    if not isinstance(target, recording.Recording) or target.is_the_users or found.failure.kind not in _BY_VALUES:
        return found
    again = recording.of_text(graph.drawing_again(target.text), target.names_cuda, writes_files=False)
    target = replace(target, text=again.text, slots=again.slots, params=again.params)
    place = replace(place, settings=replace(place.settings, every_call=True))
    return Finding(replace(found.request, target=target, place=place), found.failure)
