"""Stands in for `torch.compile`, so that every compiled call is also run in eager mode and compared."""

import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo.utils import counters

from compilecheck.worker import channel
from compilecheck.worker.channel import Job
from compilecheck.worker.compare import gradients, rules
from compilecheck.worker.compare.replay import Call, Evidence, Results, results_of
from compilecheck.worker.devices import redirect
from compilecheck.worker.hooks import guard_zones, probes

_TORCH = os.path.dirname(torch.__file__) + os.sep
_real_compile = torch.compile
_job: Job = {}
_inside = threading.local()  # `.mode` is "eager" or "compiled" during an observed call


def install(job: Job) -> None:
    _job.update(job)
    torch.compile = _compile
    if job.get("eager_only"):  # also for what is compiled by other routes than torch.compile
        torch.compiler.set_stance("force_eager")
    run_backward = torch.autograd._engine_run_backward

    def observed_backward(*args: Any, **kwargs: Any) -> Any:
        if channel.current_phase() != "script" or job.get("eager_only"):
            return run_backward(*args, **kwargs)
        partial = bool(kwargs.get("inputs") or args[4:5] and args[4])
        return _run_backward(lambda: run_backward(*args, **kwargs), partial)

    torch.autograd._engine_run_backward = observed_backward


@functools.wraps(_real_compile)
def _compile(model: Any = None, **options: Any) -> Any:
    if torch.compiler.is_compiling():
        return model
    if model is None:
        return functools.partial(_compile, **options)
    caller = sys._getframe(1).f_code
    # torch compiles for its own purposes too, even in eager mode: flex_attention and cond do.
    internal = caller.co_filename.startswith(_TORCH) and caller is not torch.nn.Module.compile.__code__
    if internal or inspect.isclass(model) or options.get("disable"):
        return _real_compile(model, **options)
    return compile_observed(model, options)


def compile_observed(model: Any, options: dict[str, Any], reference: Any = None) -> Any:
    overrides = _job.get("compile", {})
    options = options | overrides
    if "mode" in overrides:
        options.pop("options", None)
    if overrides.get("backend", "inductor") != "inductor":
        options.pop("mode", None)
        options.pop("options", None)
    channel.state(compile_options={name: value for name, value in options.items() if _is_literal(value)})
    if _job.get("capture"):
        from compilecheck.worker.routes import capture

        options = {"backend": capture.backend, "dynamic": options.get("dynamic")}
    compiled = _real_compile(model, **options)
    if isinstance(compiled, torch.nn.Module):
        compiled.forward = _observe(model, compiled.forward, reference)
        return compiled
    return _observe(model, compiled, reference)


def _is_literal(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_literal, value.values()))
    return isinstance(value, bool | int | float | str | None)


def _observe(original: Any, compiled: Callable[..., Any], reference: Any) -> Callable[..., Any]:
    @functools.wraps(compiled)
    def observed(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or getattr(_inside, "mode", None) == "eager":
            return original(*args, **kwargs)
        if getattr(_inside, "mode", None) or channel.current_phase() != "script":
            return compiled(*args, **kwargs)
        return _run_call(original, compiled, reference, args, kwargs)

    vars(observed).update(__wrapped__=original, _compilecheck_observed=True)
    return observed


@contextlib.contextmanager
def _running(mode: str, phase: str) -> Iterator[None]:
    _inside.mode = mode
    try:
        with channel.phase(phase):
            yield
    finally:
        _inside.mode = None


@contextlib.contextmanager
def _our_own_work(what: str) -> Iterator[None]:
    """An error here is ours. In the program's hands it would pass for the compiler's."""
    try:
        yield
    except Exception as error:
        channel.doubt(f"{what} ({type(error).__name__}: {str(error).partition(chr(10))[0]})")


def _run_call(original: Any, compiled: Any, reference: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _job.get("eager_only"):
        try:
            with _running("eager", "eager"):
                return original(*args, **kwargs)
        except Exception:
            channel.state(eager_raised=True)
            raise
    call, evidence, eager_error = None, None, None
    with _running("eager", "eager"), redirect.watching_call():
        with _our_own_work("a call's state could not be copied for the eager run"):
            call = Call(original, reference, args, kwargs)
        try:
            evidence = call and Evidence(call)
            if call and reference:
                call.replay(original, None)
        except Exception as error:
            eager_error = error
    channel.state(eager_raised=eager_error is not None, on_cpu=redirect.call_is_on_cpu())
    if call and call.is_random:
        channel.state(random=True)
        # Inductor's own generator draws other numbers than eager's. A further attempt compiles that.
        torch._inductor.config.fallback_random |= not _job.get("native_random")
    tap = None
    with _our_own_work("a call's gradients could not be watched"):
        tap = gradients.Tap(call) if call and call.grad_enabled else None
    graphs = counters["stats"]["unique_graphs"]
    try:
        with _running("compiled", "compiled"), redirect.suspended(), probes.watching():
            output = compiled(*args, **kwargs)
            _settle()
    except Exception as error:
        if eager_error:
            raise eager_error from None
        channel.finish("compiled_error", traceback=channel.describe(error))
    channel.add(calls=1, graphs=counters["stats"]["unique_graphs"] - graphs)
    if eager_error:
        channel.finish("missing_error", traceback=channel.describe(eager_error))
    if call and evidence:
        with redirect.suspended(), _our_own_work("a call's results could not be read"):
            results = results_of(output, call.roots)
            _check(results, evidence)
            if tap:
                tap.attach(results)
    return output


def _run_backward(run: Callable[[], Any], partial: bool) -> Any:
    gradients.reached.clear()
    with redirect.suspended():
        try:
            with channel.phase("backward"), probes.watching():
                result = run()
                _settle()
        except Exception as error:
            for tap in list(gradients.reached):
                _replay_backward(tap, partial)  # raises eager's own error, if it has one
            if not gradients.reached:
                raise
            channel.finish("compiled_error", traceback=channel.describe(error), direction="backward")
        for tap in list(gradients.reached):
            channel.state(backward=True)
            if not _compares():
                continue
            if not tap.sees_everything:
                channel.warn("gradients that flow through a view of a call's input or output were not compared")
                continue
            with _our_own_work("eager's gradients could not be computed"):
                _check(*_replay_backward(tap, partial))
    return result


def _replay_backward(tap: gradients.Tap, partial: bool) -> tuple[Results, Evidence]:
    cotangents, got = tap.take(partial)
    with _running("eager", "eager"):
        return got, Evidence(tap.call, cotangents)


def _settle() -> None:
    """Make a kernel's faults show now, and not in whatever runs next."""
    if _job["device"] == "cuda" and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    guard_zones.check()


def _compares() -> bool:
    simulated = _job["device"] == "profile" and not redirect.call_is_on_cpu()
    return not (simulated or _job.get("native_random") or _job.get("capture"))


def _check(got: Results, evidence: Evidence) -> None:
    if not _compares():
        return
    call, tolerance = evidence.call, rules.Tolerance(_job.get("rtol"), _job.get("atol"))
    with _running("eager", "compare"), _our_own_work("the results could not be compared"):
        mismatch = rules.first_mismatch(got, evidence, tolerance)
        if not mismatch:
            rules.warn_if_empty(evidence.eager)
            return
        if call.expected is not call.function:
            own = rules.first_mismatch(call.replay(call.function, evidence.cotangents), evidence, tolerance)
            if own:
                channel.finish("wrong_in_eager", mismatch=own)
        channel.finish("mismatch", mismatch=mismatch, function=_job.get("function") or _job["scenario"] or call.name)
