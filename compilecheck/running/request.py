"""A question for the oracle, the job that it becomes, and its answer."""

import enum
import os
from dataclasses import dataclass, field, replace
from typing import Any

from compilecheck.report.model import Failure, Params, Trial
from compilecheck.running.connection import Facts, Job
from compilecheck.running.placement import Place
from compilecheck.settings import DEFAULT_TIMEOUT, command_line, parse_bytes
from compilecheck.targets.target import Target


class Answer(enum.Enum):
    SAME = "same failure"
    PASS = "pass"
    UNKNOWN = "can't tell"  # which includes any other failure


@dataclass(frozen=True)
class Request:
    target: Target
    place: Place
    params: Params = field(default_factory=dict)
    variation: str | None = None
    extra: Job = field(default_factory=dict)  # instructions for the worker
    fresh: bool = False
    searched: bool = False
    rerun: bool = True
    keep_facts: bool = False
    size: str | None = None  # once this parameter times out, larger values are not waited for
    scratch: bool = False  # a step of a search that the report need not list

    def at(self, **params: Any) -> "Request":
        return replace(self, params=self.params | params)

    def varied(self, variation: str, **extra: Any) -> "Request":
        return replace(self, variation=variation, extra={"cubins": "last"} | self.extra | extra, rerun=False, size=None)

    def probing(self, variation: str, **extra: Any) -> "Request":
        """A run whose facts matter, more than its verdict."""
        return replace(self.varied(variation, **extra), keep_facts=True, scratch=True)

    def command(self, action: str = "check", *options: str) -> str:
        changed = [
            f"{name}={value}" for name, value in self.params.items() if value != self.target.params[name].default
        ]
        words = [action, self.target.name, *options, *(word for each in changed for word in ("-p", each))]
        settings = replace(self.place.settings, **self.extra.get("compile", {}))
        return command_line([*words, *settings.flags(), *(["--", *self.target.args] if self.target.args else [])])


@dataclass(frozen=True)
class Verdict:
    request: Request
    trial: Trial
    failure: Failure | None = None
    facts: Facts = field(default_factory=dict)

    def answer(self, chased: Failure) -> Answer:
        # Where the bug is an error that went missing, raising like eager is the right behaviour.
        if self.trial.status == "pass" or (self.trial.status == "invalid" and chased.kind == "missing_error"):
            return Answer.PASS
        return Answer.SAME if self.label == chased.id else Answer.UNKNOWN

    @property
    def label(self) -> str:
        """The signature of a steady failure, or else the status."""
        return self.trial.signature if self.trial.status == "fail" and self.trial.signature else self.trial.status


def job_for(request: Request) -> Job:
    target, settings, device = request.target, request.place.settings, request.place.recipe.device
    job = {
        "task": "trial",
        "path": str(target.path),
        "source": target.source_at(request.params),
        "neighbours": target.neighbours,
        "args": target.args,
        "scenario": target.scenario,
        "params": request.params if target.is_scenario else {},
        "cwd": os.getcwd(),
        "device": device,
        "gpu_index": int(settings.device[5:]) if ":" in settings.device else None,
        "redirect": target.names_cuda and device != "cuda",
        "default_cuda": device == "cuda" and not target.names_cuda,
        "guard_zones": device == "cpu",
        "timeout": settings.timeout or target.timeout or DEFAULT_TIMEOUT,
        "memory_limit": settings.memory_limit and parse_bytes(settings.memory_limit),
        "seed": settings.seed,
        "rtol": settings.rtol,
        "atol": settings.atol,
    }
    return job | request.extra | {"compile": settings.compile_options | request.extra.get("compile", {})}
