"""All that the controller and its workers say to each other. Standard library only."""

# A message can be decoded only once its class exists.
from compilecheck.protocol import (
    answers,
    attempt,
    caches,
    calls,
    devices,
    events,
    faults,
    jobs,
    limits,
    locating,
    memory,
    outcomes,
    probes,
    programs,
    timing,
    tracing,
    transplants,
    turns,
)

__all__ = [
    "answers",
    "attempt",
    "caches",
    "calls",
    "devices",
    "events",
    "faults",
    "jobs",
    "limits",
    "locating",
    "memory",
    "outcomes",
    "probes",
    "programs",
    "timing",
    "tracing",
    "transplants",
    "turns",
]
