"""Adds what the search for a culprit found to the records of a trial."""

import os
from dataclasses import replace
from pathlib import Path

from compilecheck.frames import user_frame
from compilecheck.protocol.locating import Culprit, Located
from compilecheck.protocol.outcomes import Finished, UserLine
from compilecheck.report.ledger import Entry
from compilecheck.report.model import LayerError, Location
from compilecheck.report.record import Line
from compilecheck.running.request import Request
from compilecheck.targets.target import SourceFile
from compilecheck.verdicts import culprits
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.faults import blame_of
from compilecheck.verdicts.judgement import Judgement, error_in


def add(entry: Entry, request: Request, judgement: Judgement, catalogue: Catalogue) -> None:
    failure, found, located = entry.failure, judgement.signature, judgement.located
    if failure is None or found is None:
        return
    # Without a search, a wrong value or a crash may be any of the bugs that have its signature.
    if located or found.kind not in ("mismatch", "signal"):
        failure.identity = entry.trial.identity = culprits.identity(found, located)
    if located:
        failure.location = _location(located)
        failure.location.rank = next(iter(failure.ranks), None)
    if located and located.culprit and failure.location:
        culprit = located.culprit
        _describe(failure.location, culprit)
        if culprit.origin.line:
            failure.user_line = _line(culprit.origin.line, request)
            put_line(failure.location, failure.user_line)
            others = (_line(each, request) for each in culprit.other_lines)
            failure.location.other_lines = [each.model_copy(update={"file": _shown(each.file)}) for each in others]
        named = replace(found, operator=found.operator or " ".join(culprit.essential))
        failure.known = catalogue.lookup(named, failure.identity, culprit.dtype)
        failure.operator = failure.operator or failure.location.operator
    elif failure.user_line and _is_named_by_torch(judgement):
        # A limit is about the whole run, and an error that Dynamo suppressed did not end it.
        has_gone_on = found.kind == "limit" or isinstance(judgement.attempt.outcome, Finished)
        call = None if has_gone_on else judgement.attempt.decisive.tally.calls + 1
        failure.location = failure.location or Location(call=call)
        put_line(failure.location, failure.user_line)
    blame, has_line = blame_of(judgement), failure.location and failure.location.file
    if blame and (line := blame.line or (None if has_line else blame.chosen_at)):
        failure.location = Location(call=failure.explanation.call if failure.explanation else None)
        put_line(failure.location, _line(line, request))
    if failure.location and (failure.location.file or failure.fault == "program"):
        failure.location.note = None
    if failure.fault == "program":
        failure.known = None


def _is_named_by_torch(judgement: Judgement) -> bool:
    """Dynamo says which line it was tracing, and later stages quote the line that the node in hand comes from."""
    assert judgement.signature
    if judgement.signature.kind == "missing_error":  # eager's own traceback ends there
        return bool(user_frame(error_in(judgement.traceback).frames))
    quoted = user_frame(error_in(judgement.traceback).user_frames) if judgement.traceback else None
    return judgement.signature.stage == "dynamo" or bool(quoted and quoted == judgement.signature.user_frame)


def _location(located: Located) -> Location:
    layers = [LayerError(module=each.module, direction=each.direction, error=each.error) for each in located.layers]
    return Location(call=located.call, note=located.note, layers=layers)


def _describe(location: Location, culprit: Culprit) -> None:
    location.operators, location.kernel, location.stage = list(culprit.operators), culprit.kernel, culprit.stage
    location.operator = culprit.operators[0] if culprit.alone else None
    location.in_place = culprit.in_place
    location.module, location.module_class = culprit.origin.module, culprit.origin.module_class


def _line(line: UserLine, request: Request) -> Line:
    target, file = request.target, line.path
    if isinstance(target, SourceFile) and os.path.basename(file) == target.path.name and not os.path.exists(file):
        file = str(target.path)  # another machine unpacked it in a folder of its own
    return Line(file=file, line=line.line, source=line.source)


def _shown(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file


def put_line(location: Location, line: Line) -> None:
    location.file, location.line, location.source = _shown(line.file), line.line, line.source
