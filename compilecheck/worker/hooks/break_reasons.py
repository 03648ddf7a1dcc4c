"""Keeps the parts from which Dynamo words a graph break, so that its message need not be parsed."""

import traceback
from dataclasses import dataclass, replace
from typing import Any

import torch

from compilecheck.worker.patches import Patches


@dataclass(frozen=True)
class Reason:
    kind: str
    explanation: str = ""
    hints: tuple[str, ...] = ()
    stack: tuple[traceback.FrameSummary, ...] = ()  # of the code that was being traced, outermost first


class BreakReasons:
    """Dynamo also raises errors that it recovers from, so the caller says when one has become a graph break."""

    def __init__(self, patches: Patches) -> None:
        from torch._dynamo import exc, symbolic_convert

        self._errors = (exc.Unsupported, exc.UserError)
        self._worded: dict[str, Reason] = {}
        self._latest: Any = None
        word = exc.format_graph_break_message

        def worded(gb_type: str, context: str, explanation: str, hints: list[str]) -> str:
            text = word(gb_type, context, explanation, hints)
            stack = tuple(torch._guards.TracingContext.extract_stack())
            self._latest = self._worded[text] = Reason(gb_type, explanation, tuple(hints), stack)
            return text

        # torch 2.9 words a branch on a tensor by itself, and raises nothing.
        for module in (exc, symbolic_convert):
            if hasattr(module, "format_graph_break_message"):
                patches.set(module, "format_graph_break_message", worded)
        for kind in self._errors:
            patches.before(kind, "__init__", lambda error, *_, **__: setattr(self, "_latest", error))

    def is_break(self, error: BaseException) -> bool:
        return isinstance(error, self._errors)

    def forget(self) -> None:
        self._worded, self._latest = {}, None

    def latest(self) -> Reason | None:
        """Where one break led to another, as it does in a loop, the first: that is the one to mend."""
        error = self._latest
        if error is None or isinstance(error, Reason):
            return error
        while isinstance(error.__cause__, self._errors):
            error = error.__cause__
        message = str(error)
        kind, _, rest = message.strip().partition("\n")
        quoted = sorted((text for text in self._worded if text in message), key=message.index)
        reason = self._worded[quoted[0]] if quoted else Reason(kind, rest.strip())
        return replace(reason, stack=tuple(getattr(error, "real_stack", None) or reason.stack))
