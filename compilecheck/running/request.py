"""A question for the oracle, the job that it becomes, and its answer."""

import enum
from dataclasses import dataclass, field, replace
from typing import Any

from compilecheck import folders, stages
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Cubins, Job, Overrides, Role
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.probes import Probe
from compilecheck.protocol.timing import TimeCalls
from compilecheck.report.model import Failure, Params, Trial
from compilecheck.running.placement import Place
from compilecheck.settings import DEFAULT_TIMEOUT, Settings, command_line, parse_bytes
from compilecheck.targets.target import Target
from compilecheck.verdicts.attempts import Rerun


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
    overrides: Overrides = Overrides()  # on top of the user's own
    probes: tuple[Probe, ...] = ()
    cubins: Cubins = "now"
    role: Role = "compared"
    chases_compile_error: bool = False
    suspect_call: int | None = None
    function: str | None = None
    stands_for: str | None = None
    needs_analysis: bool = False
    fresh: bool = False
    searched: bool = False
    rerun: Rerun = "always"
    keep_attempt: bool = False
    size: str | None = None  # once this parameter times out, larger values are not waited for
    scratch: bool = False  # a step of a search that the report need not list

    def at(self, **params: Any) -> "Request":
        return replace(self, params=self.params | params)

    def varied(self, variation: str, *probes: Probe, cubins: Cubins = "last") -> "Request":
        return replace(self, variation=variation, probes=self.probes + probes, cubins=cubins, rerun="new", size=None)

    def with_option(self, name: str, value: Any) -> "Request":
        """With another value for an argument of `torch.compile`."""
        return replace(self.varied(f"{name}={value}"), overrides=replace(self.overrides, **{name: value}))

    def chasing(self, failure: Failure) -> "Request":
        call = failure.explanation.call if failure.explanation else None
        # The first call is always compared, and naming it would make a trial that has been run look new.
        suspect = call if call != 1 else None
        return replace(self, chases_compile_error=failure.stage in stages.COMPILE_STAGES, suspect_call=suspect)

    def unlisted(self) -> "Request":
        """Only the search that asks will see this trial, so a failure of another kind needs no confirming."""
        return replace(self, scratch=True, rerun="never")

    def probing(self, variation: str, *probes: Probe, cubins: Cubins = "last") -> "Request":
        """A run whose events matter more than its verdict."""
        return replace(self.varied(variation, *probes, cubins=cubins).unlisted(), keep_attempt=True)

    @property
    def settings(self) -> Settings:
        given: dict[str, Any] = self.overrides.given()
        return replace(self.place.settings, **given) if given else self.place.settings

    @property
    def limits(self) -> Limits:
        return self.settings.limits.over(self.target.limits)

    def command(self, action: str = "check", *options: str) -> str:
        changed = [f"{name}={value}" for name, value in self.target.changed(self.params).items()]
        words = [*options, *(word for each in changed for word in ("-p", each)), *self.settings.flags()]
        return command_line([action, *self.target.command_words(words)])

    def job(self) -> Job:
        settings = self.settings
        # No kernel has a say in an error of the compiler's, so the steps of a search for one simulate none.
        spares_kernels = self.chases_compile_error and (self.searched or self.variation is not None)
        return Job(
            program=self.target.program(self.params),
            device=self.place.device,
            names_cuda=self.target.names_cuda or (self.target.own_process and self.place.device.generates_cuda),
            gpu_index=settings.gpu_index,
            overrides=settings.overrides,
            role=self.role,
            guard_zones=not any(isinstance(probe, TimeCalls) for probe in self.probes),
            seed=settings.seed,
            rtol=settings.rtol,
            atol=settings.atol,
            limits=self.limits,
            strict=settings.strict,
            every_call=settings.every_call,
            suspect_call=self.suspect_call,
            calls=settings.calls,
            warm_caches=folders.compiler_caches() if settings.warm_cache else (),
            cubins=self.cubins,
            compile_only=self.place.device.emulated and (settings.compile_only or spares_kernels),
            probes=self.probes,
            function=self.function or self.target.subject_at(self.params),
            stands_for=self.stands_for,
            needs_analysis=self.needs_analysis,
            timeout=settings.timeout or self.target.timeout or DEFAULT_TIMEOUT + (self.limits.max_compile_seconds or 0),
            patient=not (settings.timeout or self.target.timeout),
            memory_limit=parse_bytes(settings.memory_limit) if settings.memory_limit else None,
            cwd=self.target.working_folder,
            writes=settings.writes_of(self.target.is_the_users),
        )


@dataclass(frozen=True)
class Verdict:
    request: Request
    trial: Trial
    failure: Failure | None = None
    attempt: Attempt = Attempt()  # empty unless the request asked to keep it

    def answer(self, chased: Failure) -> Answer:
        # Where the bug is an error that went missing, raising like eager is the right behaviour.
        if self.trial.status == "pass" or (self.trial.status == "invalid" and chased.kind == "missing_error"):
            return Answer.PASS
        culprits = {self.trial.identity, chased.identity} - {None, chased.id}  # as far as they were found
        return Answer.SAME if self.label == chased.id and len(culprits) < 2 else Answer.UNKNOWN

    @property
    def label(self) -> str:
        """The signature of a steady failure, or else the status."""
        return self.trial.signature if self.trial.status == "fail" and self.trial.signature else self.trial.status
