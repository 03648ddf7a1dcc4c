"""Reports what comes of each function that Dynamo takes up: a graph break, a recompile, or no graph at all."""

import contextlib
import inspect
import linecache
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch

from compilecheck.frames import Frame
from compilecheck.protocol.outcomes import UserLine
from compilecheck.protocol.tracing import GaveNoGraph, GraphBroke, HitRecompileLimit, Recompiled, Site
from compilecheck.worker import channel
from compilecheck.worker.hooks import failed_guards
from compilecheck.worker.hooks.break_reasons import BreakReasons, Reason
from compilecheck.worker.patches import Patches

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_RESUMED = re.compile(r"torch_dynamo_resume_in_(.+?)(?:_at_\d+)+$")


@dataclass
class _Compile:
    """One frame on its way through Dynamo. Tracing ends at the first graph break, so it has one at most."""

    start: Frame
    is_wrapper: bool
    reason: Reason | None = None
    was_cut: bool = False
    failure: failed_guards.GuardFailure | None = None  # set for a recompile
    refused: bool = False


class FrameCompiles:
    def __init__(self, patches: Patches) -> None:
        from torch._dynamo import convert_frame, output_graph, symbolic_convert

        self._calls = 0  # of the program's own, now running
        self._took_any = False
        self._open: list[_Compile] = []
        self._compiled: set[Frame] = set()
        self._reasons = BreakReasons(patches)
        _wrap(patches, convert_frame, "_compile", self._compile)
        _wrap(patches, convert_frame, "has_tensor_in_frame", self._has_tensor)
        _wrap(patches, convert_frame, "get_and_maybe_log_recompilation_reasons", self._explain_recompile)
        _wrap(patches, convert_frame, "exceeds_recompile_limit", self._check_limit)
        patches.before(symbolic_convert.SpeculationEntry, "fail_and_restart_analysis", self._settle_reason)
        patches.before(output_graph.OutputGraph, "compile_subgraph", self._end_graph)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
        if not self._took_any and (why := _why_switched_off()) and (caller := users_line()):
            channel.send(GaveNoGraph(Site(caller, caller), why))

    def _compile(self, compile_frame: Callable[..., Any], code: CodeType, *args: Any, **kwargs: Any) -> Any:
        wrapped = _wrapped_by(code, args[1])
        counts = self._calls and not self._open  # an operator may compile something for itself while it is traced
        self._open.append(current := _Compile(_start_of_wrapped(wrapped) or _start_of(code), wrapped is not None))
        self._reasons.forget()
        try:
            result = compile_frame(code, *args, **kwargs)
        except Exception as error:
            if counts and (current.refused or self._reasons.is_break(error)):
                self._report(current, None)
            elif torch._dynamo.config.suppress_errors and not self._reasons.is_break(error):
                said = str(error).strip().partition("\n")[0][:200]
                channel.doubt(f"an error was suppressed (suppress_errors) and a function fell back to eager: {said}")
            raise
        else:
            if counts:
                self._report(current, result.guarded_code)
            return result
        finally:
            self._open.pop()
            self._reasons.forget()  # an error keeps the traced frames alive

    def _has_tensor(self, has_tensor: Callable[[Any], bool], frame: Any) -> bool:
        found = has_tensor(frame)
        if self._calls and not (found or self._took_any) and (start := _start_of(frame.f_code)).is_users:
            channel.send(GaveNoGraph(_site([start]), "has no tensor among its arguments and variables"))
        return found

    def _explain_recompile(
        self, explain: Callable[..., list[str]], entries: Any, frame: Any, *args: Any, **kw: Any
    ) -> Any:
        said = explain(entries, frame, *args, **kw)
        if self._open and not kw.get("skip_logging"):
            current, first = self._open[-1], said[0] if said else "torch gives no reason"
            try:
                latest = entries[0] if isinstance(entries, list) else entries
                current.failure = failed_guards.first_failure(latest.guard_manager, frame.f_locals, first)
            except Exception:  # the guards are gone once an object that they hold is freed
                current.failure = failed_guards.unexplained(first)
            if current.is_wrapper:
                current.failure = current.failure.renamed("(?:fn|original)", "self")
        return said

    def _check_limit(self, exceeds: Callable[..., tuple[bool, str]], *args: Any, **kwargs: Any) -> tuple[bool, str]:
        answer = exceeds(*args, **kwargs)
        if self._open:
            self._open[-1].refused = answer[0]
        return answer

    def _settle_reason(self, *_: Any, **__: Any) -> None:
        """Dynamo is about to trace again up to the break, and may meet errors on the way that it recovers from."""
        if self._open:
            self._open[-1].reason = self._open[-1].reason or self._reasons.latest()

    def _end_graph(self, _graph: Any, _translator: Any, reason: Any, *_: Any, **__: Any) -> None:
        if self._open and reason.graph_break:
            self._settle_reason()
            current = self._open[-1]
            current.was_cut = True
            current.reason = current.reason or Reason(reason.reason, stack=tuple(reason.user_stack))

    def _report(self, done: _Compile, compiled: Any) -> None:
        start = done.start
        if done.refused:
            failure = done.failure or failed_guards.unexplained("it was compiled for too many different objects")
            channel.send(HitRecompileLimit(_site([start]), failure.guard))
            return
        # Functions that share a wrapper share its cache, but the first compile of each is no recompile.
        is_first = done.is_wrapper and start not in self._compiled
        self._compiled.add(start)
        if done.failure and not (is_first or start.path.startswith(_OURS)):
            outlook = None
            with contextlib.suppress(AttributeError, SyntaxError, ValueError):  # no graph, or guards of a new form
                outlook = done.failure.outlook(compiled.guard_manager)
            channel.send(Recompiled(_site([start]), done.failure.guard, outlook))
        reason = done.reason if compiled else done.reason or self._reasons.latest()
        if reason and (done.was_cut or not compiled):
            traced = [_line(each.filename, each.lineno or 0, each.name) for each in reason.stack] or [start]
            if not traced[-1].path.startswith(_OURS):
                skipped = None if compiled else start.function
                channel.send(GraphBroke(_site(traced), reason.kind, reason.explanation, reason.hints, skipped))
        elif not (compiled or self._took_any) and start.is_users:
            channel.send(GaveNoGraph(_site([start]), "has no tensor operation that Dynamo could trace"))
        self._took_any |= bool(compiled)


def _wrap(patches: Patches, owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    patches.set(owner, name, lambda *args, **kwargs: around(original, *args, **kwargs))


def _why_switched_off() -> str | None:
    if torch._dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        return "runs with Dynamo switched off (TORCHDYNAMO_DISABLE, TORCH_COMPILE_DISABLE or config.disable)"
    stance = torch._dynamo.eval_frame._stance.stance
    return None if stance == "default" else f"runs under torch.compiler.set_stance({stance!r})"


def _line(path: str, line: int, function: str) -> Frame:
    while resumed := _RESUMED.match(function):
        function = resumed[1]
    return Frame(path, line, function, linecache.getline(path, line).strip())


def _wrapped_by(code: CodeType, variables: dict[str, Any]) -> Any:
    """Dynamo enters torch's own modules through a wrapper, and a compiled function inside another through ours."""
    if code.co_filename == torch._dynamo.external_utils.__file__:
        return variables.get("fn")
    return variables.get("original") if code.co_filename.startswith(_OURS) else None


def _start_of_wrapped(wrapped: Any) -> Frame | None:
    code = getattr(getattr(wrapped, "forward", wrapped), "__code__", None)
    return code and _start_of(code)


def _start_of(code: CodeType) -> Frame:
    """A function's `def`, or the line at which Dynamo resumed it after a graph break."""
    line = code.co_firstlineno
    with contextlib.suppress(OSError, SyntaxError):
        if linecache.getline(code.co_filename, line).lstrip().startswith("@"):
            line += next((n for n, text in enumerate(inspect.getsourcelines(code)[0]) if "def " in text), 0)
    name = getattr(code, "co_qualname", "").rpartition("<locals>.")[2]
    return _line(code.co_filename, line, name if name.endswith(code.co_name) else code.co_name)


def users_line() -> UserLine | None:
    return _site([]).user


def _site(traced: Sequence[Frame]) -> Site:
    running = (
        _line(frame.f_code.co_filename, line or 0, frame.f_code.co_name)
        for frame, line in traceback.walk_stack(sys._getframe())
    )
    frames = [*reversed(traced), *running]
    user = next((frame for frame in frames if frame.is_users), None)
    return Site(UserLine(*frames[0]), user and UserLine(*user))
