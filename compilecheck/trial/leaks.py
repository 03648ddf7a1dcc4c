"""For a pass whose memory kept growing: does that take the compiler?"""

from collections.abc import Sequence
from dataclasses import replace

from compilecheck.frames import Frame
from compilecheck.protocol import memory
from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.jobs import Job, Role
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.memory import MemoryInUse, Reading, ReadMemory, Store
from compilecheck.report import units
from compilecheck.report.performance import MemoryGrowth
from compilecheck.trial.control import Run
from compilecheck.verdicts import signature
from compilecheck.verdicts.judgement import Judgement

LEAK = signature.make_id("limit", "memory growth")
_LEVEL = 0.25  # eager's readings all lie within this share of the compiled run's growth
_ROUNDS = 2  # of an eager and a compiled run, since a program may grow in some runs and not in others
_STORES = {"main": "main memory", "gpu": "GPU memory"}


def judge(job: Job, passed: Judgement, run: Run) -> Judgement:
    """Memory that stays level costs no attempt. The program's own growth costs one, which is short and eager."""
    followed = passed.attempt.all(MemoryInUse)
    growing = [(seen, store) for store in memory.STORES for seen in followed if memory.growth(seen.readings, store)]
    if not growing:
        steps = max((seen.readings[-1].step for seen in followed), default=None)
        return replace(passed, memory=MemoryGrowth(steps=steps) if steps else None)
    seen, store = growing[0]
    rate = memory.growth(seen.readings, store)
    found = MemoryGrowth(steps=seen.readings[-1].step, bytes_per_step=rate, on_gpu=store == "gpu")
    if job.writes.are_real:
        return _left_open(passed, found, "the program's writes are real, so it is not run again")
    window = _first_growth(seen.readings, store)
    for _ in range(_ROUNDS):
        if not (eager := _read_again(job, "eager_only", window, run)):
            return _left_open(passed, found, "a run without the compiler did not get as far")
        if any(memory.rise(each, store) for each in eager):
            return replace(passed, memory=found.model_copy(update={"in_eager": True}))
        strays = max(memory.spread(each, store) for each in eager)
        if strays > _LEVEL * memory.spread(window, store):
            return replace(passed, memory=found)
        # Our own copies may be what grows, so the evidence is a run in which nothing is compared.
        if not (compiled := _read_again(job, "watched", window, run)):
            return _left_open(passed, found, "a second run did not get as far")
        readings = max(compiled, key=lambda each: memory.growth(each, store))
        if not memory.growth(readings, store) or strays > _LEVEL * memory.spread(readings, store):
            return replace(passed, memory=MemoryGrowth(steps=window[-1].step))
    found = found.model_copy(update={"in_eager": False, "bytes_per_step": memory.growth(readings, store)})
    said = (
        f"{_STORES[store]} grows by {units.size(found.bytes_per_step)} with each call of {seen.function}, "
        f"still after {found.steps:,} calls. In eager mode it stays level"
    )
    line = Frame(**vars(seen.caller)) if seen.caller else None
    leak = signature.Signature(LEAK, "limit", "memory grows only when compiled", said, "runtime", user_frame=line)
    failed = replace(passed, status="fail", reason=said, signature=leak, memory=found)
    return replace(failed, attempts=_ROUNDS + 1, failed_attempts=_ROUNDS + 1)


def _first_growth(readings: Sequence[Reading], store: Store) -> Sequence[Reading]:
    """The earliest window from which on it grows, so that the other runs can end soon."""
    end = len(readings)
    while memory.growth(readings[: end - 1], store):
        end -= 1
    return readings[end - memory.WINDOW : end]


def _read_again(job: Job, role: Role, window: Sequence[Reading], run: Run) -> list[list[Reading]]:
    """The readings at the same calls, of each process that made them all."""
    probe = ReadMemory([each.call for each in window])
    attempt = run(
        replace(job, role=role, probes=(*job.probes, probe), guard_zones=False, limits=Limits(), is_quiet=True)
    )
    return [[replace(own, step=first.step) for own, first in zip(each, window)] for each in _complete(attempt)]


def _complete(attempt: Attempt) -> list[Sequence[Reading]]:
    return [seen.readings for seen in attempt.all(MemoryInUse) if len(seen.readings) == memory.WINDOW]


def _left_open(passed: Judgement, found: MemoryGrowth, why: str) -> Judgement:
    said = f"memory grows by {units.size(found.bytes_per_step)} a step, and may do so in eager mode too: {why}"
    return replace(passed, memory=found, warnings=[*passed.warnings, said])
