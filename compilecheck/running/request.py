"""A question for the oracle, the job that it becomes, and its answer."""

import os
from dataclasses import dataclass, field, replace
from typing import Any

from compilecheck import folders, stages
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Cubins, Job, Overrides, Role, StandIn, Writes
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.probes import Probe
from compilecheck.protocol.timing import TimeCalls
from compilecheck.report.model import Failure, Params, Trial
from compilecheck.running.placement import Place
from compilecheck.settings import DEFAULT_TIMEOUT, Settings, command_line, parse_bytes
from compilecheck.targets.target import Target
from compilecheck.trial.purpose import Purpose


@dataclass(frozen=True)
class Chased:
    """What is known of the failure that a search is following."""

    is_compile_error: bool = False
    call: int | None = None  # the one that went wrong
    stand_in: StandIn | None = None  # if the target is a script that we made in place of the program


@dataclass(frozen=True)
class Request:
    target: Target
    place: Place
    params: Params = field(default_factory=dict)
    purpose: Purpose = Purpose.POINT
    variation: str | None = None
    overrides: Overrides = Overrides()  # on top of the user's own
    probes: tuple[Probe, ...] = ()
    cubins: Cubins = "now"
    role: Role = "compared"
    chased: Chased = Chased()
    size: str | None = None  # once this parameter times out, larger values are not waited for

    def at(self, **params: Any) -> "Request":
        return replace(self, params=self.params | params)

    def varied(self, variation: str, *probes: Probe, cubins: Cubins = "last") -> "Request":
        purpose, probes = Purpose.VARIATION, self.probes + probes
        return replace(self, purpose=purpose, variation=variation, probes=probes, cubins=cubins, size=None)

    def with_option(self, name: str, value: Any) -> "Request":
        """With another value for an argument of `torch.compile`."""
        return replace(self.varied(f"{name}={value}"), overrides=replace(self.overrides, **{name: value}))

    def chasing(self, failure: Failure) -> "Request":
        call = failure.explanation.call if failure.explanation else None
        # The first call is always compared, and naming it would make a trial that has been run look new.
        suspect = call if call != 1 else None
        return replace(self, chased=Chased(failure.stage in stages.COMPILE_STAGES, suspect, self.chased.stand_in))

    def unlisted(self) -> "Request":
        """Only the search that asks will see this trial, so a failure of another kind needs no confirming."""
        return replace(self, purpose=Purpose.STEP)

    def probing(self, variation: str, *probes: Probe, cubins: Cubins = "last") -> "Request":
        """A run whose events matter more than its verdict."""
        return replace(self.varied(variation, *probes, cubins=cubins), purpose=Purpose.PROBE)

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

    @property
    def _names_cuda(self) -> bool:
        return self.target.names_cuda or (self.target.finds_its_gpu and self.place.device.generates_cuda)

    @property
    def _writes(self) -> Writes:
        if self.place.spec.seal:  # it holds without a view too
            return Writes(private=True)
        writes = self.settings.writes_of(self.target.is_the_users)
        if self.chased.stand_in and self.settings.in_place:
            # --in-place is for the program itself. A copy that has lost lines or arguments could write anywhere.
            return replace(writes, private=True, harmless=True)
        return writes

    def _warm_caches(self) -> tuple[str, ...]:
        """A check judges what the user's own run would do. A search must not depend on earlier runs."""
        if self.place.spec.seal or not (self.settings.warm_cache or self.purpose is Purpose.CHECK):
            return ()
        caches = folders.compiler_caches()
        has_graphs = any(os.path.isdir(os.path.join(caches[0], name)) for name in ("fxgraph", "aotautograd"))
        return caches if self.settings.warm_cache or (has_graphs and not self.place.device.emulated) else ()

    def job(self) -> Job:
        settings, stand_in = self.settings, self.chased.stand_in
        # No kernel has a say in an error of the compiler's, so the steps of a search for one simulate none.
        spares_kernels = self.chased.is_compile_error and (self.purpose is Purpose.SEARCH or self.variation is not None)
        return Job(
            program=self.target.program(self.params),
            device=self.place.device,
            names_cuda=self._names_cuda,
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
            suspect_call=self.chased.call,
            calls=settings.calls,
            warm_caches=self._warm_caches(),
            cubins=self.cubins,
            compile_only=self.place.device.emulated and (settings.compile_only or spares_kernels),
            probes=self.probes,
            function=(stand_in and stand_in.function) or self.target.subject_at(self.params),
            stand_in=stand_in,
            sealed=self.place.spec.seal is not None,
            timeout=settings.timeout or self.target.timeout or DEFAULT_TIMEOUT + (self.limits.max_compile_seconds or 0),
            timeout_restarts=not (settings.timeout or self.target.timeout),
            memory_limit=parse_bytes(settings.memory_limit) if settings.memory_limit else None,
            cwd=self.target.working_folder,
            writes=self._writes,
        )


@dataclass(frozen=True)
class Verdict:
    request: Request
    trial: Trial
    failure: Failure | None = None
    attempt: Attempt = Attempt()  # empty unless the purpose keeps it

    @property
    def label(self) -> str:
        """The signature of a steady failure, or else the status."""
        return self.trial.signature if self.trial.status == "fail" and self.trial.signature else self.trial.status
