"""Diagnose torch.compile failures. The names in `__all__` are the whole public API."""

from typing import TYPE_CHECKING, Any

from compilecheck.authoring import Case, Param, scenario
from compilecheck.errors import NoVerdict, UsageError

if TYPE_CHECKING:
    from compilecheck.api import Report, bisect, check, classify, reduce, sweep, triage

__version__ = "0.2.0"
__all__ = [
    "Case",
    "NoVerdict",
    "Param",
    "Report",
    "UsageError",
    "bisect",
    "check",
    "classify",
    "reduce",
    "scenario",
    "sweep",
    "triage",
]


def __getattr__(name: str) -> Any:
    # Scenario files import this package under interpreters that have only torch.
    if name in __all__:
        from compilecheck import api

        return getattr(api, name)
    raise AttributeError(f"module 'compilecheck' has no attribute {name!r}")
