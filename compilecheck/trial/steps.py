"""The steps of a trial, in their order: run, control, follow up a pass, confirm and locate, blame, compare less."""

from dataclasses import dataclass, field, replace

from compilecheck import stages
from compilecheck.protocol import events
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.coverage import CodeRan
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.timing import Timed
from compilecheck.trial import caches, choices, confirming, leaks, second_start
from compilecheck.trial.control import Run, attempted, judged
from compilecheck.trial.purpose import Purpose
from compilecheck.verdicts import limits
from compilecheck.verdicts.culprits import Culprits
from compilecheck.verdicts.faults import blame_of
from compilecheck.verdicts.judge import judge
from compilecheck.verdicts.judgement import Judgement


@dataclass
class Steps:
    """How to carry out one trial. Each step returns the judgement so far, and runs no attempt that it can spare."""

    run: Run
    purpose: Purpose
    confirmed: set[str] = field(default_factory=set)  # the signatures that have repeated in this run; it gains more
    culprits: Culprits | None = None  # with these, the rerun of a failure also looks for its culprit

    def conclude(self, job: Job) -> Judgement:
        with second_start.keeping(job, self.purpose) as (job, keep):
            first = replace(job, probes=(*job.probes, keep)) if keep else job
            judgement = judged(job, self.run, attempted(first, self.run))
            if judgement.status != "pass" and caches.were_used(job, judgement):
                return self._try_empty_caches(job, judgement)
            if judgement.status == "pass" and keep:
                judgement = second_start.judge(job, keep, judgement, self.run)
        if judgement.status == "pass":
            judgement = leaks.judge(job, judgement, self.run)
        if judgement.status == "pass":
            judgement = self._time(job, judgement)
        if judgement.signature and not judgement.failed_attempts:  # those two steps confirm their own
            judgement = self._confirm(job, judgement)
        if judgement.may_be_ours:
            judgement = self._compare_less(job, judgement)
        return judgement

    def _try_empty_caches(self, job: Job, warm: Judgement) -> Judgement:
        cold = self.conclude(replace(job, warm_caches=(), users_keys=True))
        # A search for the culprit would compile anew, and so look at other code than the cache's.
        return caches.against_empty(job, warm, cold, lambda: replace(self, culprits=None)._confirm(job, warm))

    def _time(self, job: Job, passed: Judgement) -> Judgement:
        judgement, timing = limits.too_slow(job, passed.attempt, self.run)
        warnings = dict.fromkeys([*passed.warnings, *(each.text for each in timing.all(events.Warned))])
        judgement = replace(judgement, memory=passed.memory, second_start=passed.second_start)
        return replace(judgement, attempt=passed.attempt, warnings=list(warnings), timed=timing.all(Timed))

    def _confirm(self, job: Job, failed: Judgement) -> Judgement:
        found = failed.signature
        assert found
        failed = replace(failed, failed_attempts=1, ranks=_ranks_with(found.id, failed.attempt, job))
        if found.id in limits.BY_THE_CLOCK:  # noise is no steadier for having struck at another point too
            return self._confirm_time(job, failed)
        is_new = found.id not in self.confirmed
        is_settled = not is_new and (not self.purpose.confirms_known or found.stage in stages.COMPILE_STAGES)
        if not self.purpose.is_listed or is_settled or found.kind == "timeout":
            return failed
        if found.is_compile_error:
            self.confirmed.add(found.id)  # a trial that meets this error in the meantime has repeated it
        repeated = False
        try:
            judgement, repeated = confirming.confirm(job, failed, self.run, self.culprits, is_new)
        finally:
            if repeated:
                self.confirmed.add(found.id)
            elif is_new:
                self.confirmed.discard(found.id)
        return self._try_without_choices(job, judgement) if repeated and is_new else judgement

    def _try_without_choices(self, job: Job, failed: Judgement) -> Judgement:
        """Only for the user's own program, and only while no other experiment has shown a fault of its own."""
        assert failed.signature
        is_the_users = self.culprits and self.purpose.confirms_known and not job.stand_in
        known = blame_of(failed)
        if not is_the_users or failed.signature.kind == "limit" or (known and known.fault == "program"):
            return failed
        blame = choices.blame(job, failed, self.run)
        return replace(failed, blame=replace(blame, line=known.line if known else None)) if blame else failed

    def _confirm_time(self, job: Job, failed: Judgement) -> Judgement:
        """A time that is beyond its limit only now and then is noise, and no flaky failure."""
        is_slowdown = failed.name == limits.SLOWDOWN
        again = limits.too_slow(job, failed.attempt, self.run)[0] if is_slowdown else judged(job, self.run)
        if again.name == failed.name:
            return replace(failed, attempts=2, failed_attempts=2)
        reason = f"one run was beyond the limit, but a second did not confirm it ({failed.reason})"
        return replace(failed, status="inconclusive", reason=reason, signature=None, transient=True, attempts=2)

    def _compare_less(self, job: Job, hindered: Judgement) -> Judgement:
        """The lower levels copy less, and run none of the program's Python again."""
        has_begun = any(each.activity.since or each.last(CodeRan) for each in hindered.attempt.processes)
        if len(job.levels) == 1 or not has_begun:
            return hindered
        fewer = job.levels[:1] if hindered.transient else job.levels[:-1]  # only the kernels need no memory
        judgement = self.conclude(replace(job, levels=fewer))
        if judgement.status == "inconclusive":
            return hindered
        noun = "levels" if len(fewer) > 1 else "level"
        note = f"only the {' and '.join(fewer)} {noun} could be compared: {hindered.reason}"
        return replace(judgement, warnings=[*judgement.warnings, note])


def _ranks_with(wanted: str, attempt: Attempt, job: Job) -> list[int]:
    """One failure that several ranks see is still one."""
    troubled = [each for each in attempt.processes if each.went_wrong and each.rank is not None]
    alone = {each.rank or 0: replace(attempt, processes=[attempt.main, each]) for each in troubled}
    return sorted(rank for rank, own in alone.items() if judge(own, job).name == wanted)
