"""All that the controller and its workers say to each other. Standard library only."""

# A message can be decoded only once its class exists.
from compilecheck.protocol import (
    answers,
    attempt,
    calls,
    devices,
    events,
    faults,
    jobs,
    limits,
    locating,
    outcomes,
    probes,
    programs,
    timing,
    tracing,
)

__all__ = [
    "answers",
    "attempt",
    "calls",
    "devices",
    "events",
    "faults",
    "jobs",
    "limits",
    "locating",
    "outcomes",
    "probes",
    "programs",
    "timing",
    "tracing",
]
