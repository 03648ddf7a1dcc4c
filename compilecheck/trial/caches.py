"""For an attempt that took compiled code from the user's caches and did not pass: what do empty caches give?"""

from collections.abc import Callable
from dataclasses import replace

from compilecheck.protocol.coverage import CodeCompared, CodeRan
from compilecheck.protocol.faults import Blame
from compilecheck.protocol.jobs import Job
from compilecheck.protocol.outcomes import Finished
from compilecheck.verdicts.judgement import Judgement, inconclusive


def were_used(job: Job, judgement: Judgement) -> bool:
    return bool(job.warm_caches) and any(each.is_cached for each in judgement.attempt.all(CodeRan))


def against_empty(job: Job, warm: Judgement, cold: Judgement, confirm: Callable[[], Judgement]) -> Judgement:
    """`cold` is the whole trial with empty caches. `confirm` confirms the failure in `warm`."""
    folder = job.warm_caches[0]
    if cold.signature:
        return cold
    if warm.signature:
        confirmed = confirm()
        is_cured = cold.status == "pass" and confirmed.status == "fail"
        cause = f"The compiler's cache is stale: with an empty one the program passes. Delete {folder}."
        return replace(confirmed, blame=Blame("cache", cause)) if is_cured else confirmed
    if cold.status != "pass" or not isinstance(warm.attempt.outcome, Finished):
        return warm
    # Cached code comes without its graph, and so may not be comparable. The same graph has now been compiled again.
    compared = {each.code for each in cold.attempt.all(CodeCompared)}
    if all(each.code in compared for each in warm.attempt.all(CodeRan) if each.is_cached):
        return cold
    return inconclusive(
        f"the cache in {folder} holds other code than a new compile gives, and that could not be compared "
        f"({warm.reason}). With an empty cache the program passes"
    )
