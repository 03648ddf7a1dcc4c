"""Judges the facts of one attempt: whose fault, if anyone's, and under which signature."""

import re
import signal
from collections import Counter
from dataclasses import dataclass, replace

from compilecheck.errors import UsageError
from compilecheck.frames import Frame
from compilecheck.logs import parse
from compilecheck.report.model import Status
from compilecheck.running.connection import Facts, Job
from compilecheck.verdicts import signature, stages
from compilecheck.verdicts.signature import Signature

# Errors that are the machine's doing, whoever raises them. Matched against the exception and its text.
_MACHINE = [
    (re.compile(pattern), reason)
    for pattern, reason in (
        (
            r"OutOfMemoryError|\bMemoryError|can't allocate memory|Cannot allocate memory|bad_alloc|out of memory"
            r"|ALLOC_FAILED|Killed signal terminated|memory exhausted",
            "out of memory; try a smaller size, fewer --jobs or a higher --memory-limit",
        ),
        (r"No space left on device|Disk quota exceeded", "the disk is full"),
        (
            r"InvalidCxxCompiler|No working C\+\+ compiler|Failed to find C compiler|cannot execute .cc1plus",
            "no C++ compiler; install g++ or set CXX",
        ),
        (r"(Python|omp)\.h.{0,3} (No such file|file not found)", "a C header is missing; run compilecheck doctor"),
        (r"TritonMissing|GPUTooOldForTriton|module named 'triton'", "no working Triton; run compilecheck doctor"),
        (
            r"no NVIDIA driver|not compiled with CUDA|No CUDA GPUs|driver on your system is too old|'Driver' object"
            r"|SimpleNamespace' object has no|libcuda\.so|re-initialize CUDA|CUDA driver version is insufficient"
            r"|CUDA (driver )?(error: )?initialization|active drivers|without ATen_cuda",
            "this needs a usable GPU",
        ),
        (r"^(ModuleNotFoundError|ImportError)\b|: ModuleNotFoundError\b", "a package is missing"),
    )
]


class WorkerFault(Exception):
    """A bug in compilecheck's own worker."""


@dataclass(frozen=True)
class Judgement:
    status: Status
    reason: str | None = None
    signature: Signature | None = None
    traceback: str = ""
    # The failure is the compiler's only if the program works without it.
    needs_control: bool = False
    # The machine was at fault, so the same trial may well succeed later.
    transient: bool = False


def _inconclusive(reason: str, transient: bool = False) -> Judgement:
    return Judgement("inconclusive", reason, transient=transient)


def _error_in(text: str) -> parse.Error:
    errors = parse.errors_in(text)
    # The first: any later one is a traceback that the message quotes.
    return errors[0] if errors else parse.Error(exception="Error", message=text.strip().splitlines()[-1:])


def summary(text: str) -> str:
    """An exception in one line, with the user's own line if the traceback has one."""
    found = signature.of_error(_error_in(text))
    where = f" (line {found.user_frame.line} of {found.user_frame.path.rpartition('/')[2]})" if found.user_frame else ""
    return f"{found.exception}: {found.message}{where}"


def machine_fault(error: parse.Error) -> str | None:
    said = f"{error.exception}: " + "\n".join(error.message)
    return next((reason for pattern, reason in _MACHINE if pattern.search(said)), None)


def judge(facts: Facts, job: Job) -> Judgement:
    outcome, text = facts.get("outcome"), facts.get("traceback", "")
    if outcome == "worker_lost":
        last = facts["output"].strip().rpartition("\n")[2]
        return _inconclusive(f"the worker process was lost{f': {last}' if last else ''}", transient=True)
    if facts.get("stopped") == "memory":
        return _inconclusive(
            f"out of memory: it used more than {facts['memory_limit'] >> 20} MiB (--memory-limit)", True
        )
    if text:
        error = _error_in(text)
        if reason := machine_fault(error):
            return _inconclusive(f"{reason} ({summary(text)})", transient=True)
        if error.exception.endswith("InvalidBackend") and "backend" in job["compile"]:
            raise UsageError(f"Unknown backend '{job['compile']['backend']}'. Try inductor, aot_eager or eager.")
    if outcome == "fault":
        raise WorkerFault(text)
    if outcome == "broken_install":
        return _inconclusive(f"torch's compiler does not load; run compilecheck doctor ({summary(text)})", True)
    if outcome == "unsupported":
        return _inconclusive(f"this torch lacks something that the trial needs ({summary(text)})")
    judgement = _judge_run(facts, job)
    # A kernel that torch cannot analyse gives the very error that a wrong analysis gives.
    if (
        judgement.signature
        and facts.get("unanalysed_kernel")
        and (job["device"] == "profile" or job.get("needs_analysis"))
    ):
        return _inconclusive("torch could not analyse a Triton kernel, and took all its inputs for mutated")
    if job["device"] == "profile":
        return _doubt_profile(judgement, facts)
    return judgement


def _judge_run(facts: Facts, job: Job) -> Judgement:
    outcome, text = facts.get("outcome"), facts.get("traceback", "")
    compiled_ran = bool(facts.get("calls"))
    if facts.get("stopped") == "timeout":
        return _timeout(facts)
    if outcome is None:
        return _death(facts)
    if outcome == "compiled_error":
        found = signature.of_error(_error_in(text))
        found = replace(found, direction=facts.get("direction") or found.direction or "forward")
        # A backward pass also runs the program's uncompiled parts.
        shared = found.direction == "backward" and found.stage == "runtime"
        return Judgement("fail", signature=_with_caller(found, facts), traceback=text, needs_control=shared)
    if outcome == "script_error":
        found = signature.of_error(_error_in(text))
        if compiled_ran or found.in_compiler or facts.get("eager_raised"):
            return Judgement("fail", signature=found, traceback=text, needs_control=True)
        return Judgement("invalid", f"eager fails too: {summary(text)}", traceback=text)
    if outcome == "missing_error":
        found = signature.of_error(_error_in(text))
        found = replace(
            found,
            id=signature.make_id("missing_error", found.exception, signature.normalise(found.message)),
            kind="missing_error",
            message=f"eager raises, compiled does not: {found.message}",
            stage="comparison",
            direction="forward",
            place="",
        )
        return Judgement("fail", signature=found, traceback=text, needs_control=True)
    if outcome == "wrong_in_eager":
        return Judgement("invalid", f"eager differs from the scenario's reference too: {facts['mismatch']['detail']}")
    if outcome == "mismatch":
        part, nature, detail = (facts["mismatch"][key] for key in ("part", "nature", "detail"))
        title = f"wrong {part}" if nature == "values" else f"wrong {part} {nature}"
        direction = "backward" if part == "gradient" else "forward"
        # Wrong values have no traceback, so the function's name keeps two such bugs apart.
        name = facts["function"]
        found = Signature(
            signature.make_id("mismatch", part, nature, name), "mismatch", title, detail, "comparison", direction, name
        )
        return Judgement("fail", detail, _with_caller(found, facts))
    if outcome == "overflow":
        found = Signature(
            signature.CORRUPTION, "mismatch", "heap corruption", facts["overflow"], "runtime", facts["direction"]
        )
        return Judgement("fail", facts["overflow"], _with_caller(found, facts))
    if facts.get("doubts"):
        return _inconclusive(facts["doubts"][0])
    if not job.get("eager_only") and not facts.get("graphs"):
        why = (
            "its calls gave Dynamo no graph, and ran in eager"
            if compiled_ran
            else "no torch.compile function was called"
        )
        return _inconclusive(f"nothing was compiled: {why}")
    return Judgement("pass")


def _with_caller(found: Signature, facts: Facts) -> Signature:
    callers = [Frame(*frame) for frame in facts.get("callers", [])]
    return replace(found, user_frame=found.user_frame or signature.user_frame(callers))


def _death(facts: Facts) -> Judgement:
    code, phase = facts["exit_code"], facts.get("phase", "script")
    if code >= 0:
        return _inconclusive(f"the target exited early, with code {code}")
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    if name not in ("SIGSEGV", "SIGABRT", "SIGFPE", "SIGBUS", "SIGILL", "SIGTRAP"):
        hint = ", as when memory runs out" if name == "SIGKILL" else ""
        return _inconclusive(f"the process was ended by {name}{hint}", transient=True)
    if "started" not in facts:
        return _inconclusive(f"importing torch crashed with {name}; run compilecheck doctor", transient=True)
    if "bad_alloc" in facts["output"][-500:]:
        return _inconclusive(_MACHINE[0][1], transient=True)
    dump = facts.get("stack", "")
    found = signature.of_signal(name, parse.dumped_frames(dump), facts["output"][-2000:])
    if facts.get("eager_raised") or (phase != "compiled" and not facts.get("calls")):
        return Judgement("invalid", f"eager fails too: {found.message}", traceback=dump)
    if phase in ("eager", "compare") and found.id != signature.CORRUPTION:
        return _inconclusive(f"{name} in the eager run of a call, after compiled code had run")
    return Judgement("fail", signature=found, traceback=dump, needs_control=phase != "compiled")


def _timeout(facts: Facts) -> Judgement:
    limit, phase = facts["timeout"], facts.get("phase", "script")
    hung_in_compiled_code = phase == "compiled" or (phase == "backward" and facts.get("calls"))
    # A long program that happens to be in a compiled call when time runs out has not hung.
    if not hung_in_compiled_code or max(facts["phase_seconds"], facts.get("compile_seconds", 0)) < limit / 2:
        return _inconclusive(f"no end within {limit:g} s, but the compiler did not hang; raise --timeout")
    dump = facts.get("stack", "")
    frames = parse.dumped_frames(dump)
    samples = Counter(map(tuple, facts.get("samples", [])))
    stage, direction = samples.most_common(1)[0][0] if samples else (stages.stage_of(frames), "forward")
    # The stage that a blow-up has reached depends on the size and the machine, so the id leaves it out.
    what = "run" if stage == "runtime" else "compile"
    found = Signature(
        signature.make_id("timeout", what),
        "timeout",
        f"{what} timeout",
        f"not finished after {limit:g} s",
        stage,
        direction,
        user_frame=signature.user_frame(frames),
    )
    return Judgement("fail", signature=found, traceback=dump, needs_control=what == "run")


def _doubt_profile(judgement: Judgement, facts: Facts) -> Judgement:
    """Only what happens while compiling says anything about a real GPU."""
    found = judgement.signature
    if facts.get("unfaithful"):
        return _inconclusive(f"{facts['unfaithful']}; this needs a real GPU")
    if judgement.status == "pass" or facts.get("on_cpu"):
        return judgement
    what = (
        f"{found.exception}: {found.message}" if found else (judgement.reason or "").removeprefix("eager fails too: ")
    )
    if found and found.stage not in stages.COMPILE_STAGES and facts.get("outcome") != "script_error":
        return _inconclusive(f"a GPU profile runs no kernel, so it cannot judge this ({what})")
    in_program = facts.get("outcome") == "script_error" and judgement.status != "inconclusive"
    # No kernel filled its outputs, so a complaint about values means nothing.
    unfilled = facts.get("kernels_skipped") and re.search(
        r"(?i)^(Assertion|Value|Overflow|Zero|SystemExit)|index|nan", what
    )
    if in_program and (unfilled or re.search(r"(?i)cpu|cuda|not ?implemented", what)):
        return _inconclusive(f"the program cannot go on without a real GPU ({what})")
    return judgement
