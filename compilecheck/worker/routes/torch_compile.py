"""Stands in for `torch.compile`, so that the observer sees every call of what it returns."""

import functools
import inspect
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from compilecheck.authoring import Case
from compilecheck.protocol.events import CompiledWith
from compilecheck.worker import channel
from compilecheck.worker.compare.observer import Observer
from compilecheck.worker.compare.turns import in_backward_pass
from compilecheck.worker.hooks.skipped_code import never_compile
from compilecheck.worker.patches import Patches

_TORCH = os.path.dirname(torch.__file__) + os.sep
_real_compile = torch.compile


class TorchCompile:
    def __init__(self, observer: Observer) -> None:
        self.observer = observer

    def install(self, patches: Patches) -> None:
        @functools.wraps(_real_compile)
        def stand_in(model: Any = None, **options: Any) -> Any:
            if torch.compiler.is_compiling():
                return model
            if model is None:
                return functools.partial(stand_in, **options)
            is_torchs = _is_torchs(sys._getframe(1))
            if is_torchs and options.get("backend") is not None and not _is_compiled_autograd(model):
                return self._ignored(_real_compile(model, **options))
            if options.get("disable") or (is_torchs and in_backward_pass()):
                return _real_compile(model, **options)
            return self._compile_class(model, options) if inspect.isclass(model) else self._compile(model, options)

        patches.set(torch, "compile", stand_in)
        self._observe_copies(patches)
        if self.observer.job.role == "eager_only":  # also for what is compiled by other routes
            patches.enter_context(torch.compiler.set_stance("force_eager"))

    def compile_case(self, case: Case) -> Callable[..., Any]:
        return self._compile(case.fn, case.compile_options, case.reference)

    def _compile(self, model: Any, options: dict[str, Any], reference: Any = None) -> Any:
        compiled = self._wrapped_by_torch(model, options)
        if compiled is model:
            return model
        if isinstance(compiled, torch.nn.Module):
            compiled.forward = self._observe(model, compiled.forward, reference)
            return compiled
        return self._observe(model, compiled, reference)

    def _compile_class(self, kind: type, options: dict[str, Any]) -> type:
        """Dynamo replaces the methods through which an instance is called."""
        before = {name: getattr(kind, name, None) for name in ("__call__", "_call_impl")}
        self._wrapped_by_torch(kind, options)
        for name, original in before.items():
            if name in vars(kind) and vars(kind)[name] is not original:
                setattr(kind, name, self._observe(original, vars(kind)[name], None))
        return kind

    def _wrapped_by_torch(self, model: Any, options: dict[str, Any]) -> Any:
        try:
            return _real_compile(model, **self._overridden(options))
        except AssertionError:
            # The control shows whether the program works without the compiler, so torch's own slip must not end it.
            if self.observer.job.role == "eager_only" and callable(model):
                return model
            raise

    def _observe_copies(self, patches: Patches) -> None:
        """A compiled module that is copied or unpickled builds its `forward` anew."""
        from torch._dynamo import eval_frame

        initialize = eval_frame.OptimizedModule._initialize

        def initialize_observed(module: Any) -> None:
            initialize(module)
            copied = sys._getframe(2).f_code.co_filename != eval_frame.__file__
            if copied and isinstance(module.dynamo_ctx, eval_frame.OptimizeContext):
                module.forward = self._observe(module._orig_mod, module.forward, None)

        patches.set(eval_frame.OptimizedModule, "_initialize", initialize_observed)

    def _overridden(self, options: dict[str, Any]) -> dict[str, Any]:
        overrides = self.observer.job.overrides
        options = options | overrides.given()
        if overrides.mode:
            options.pop("options", None)
        if overrides.backend not in (None, "inductor"):
            options.pop("mode", None)
            options.pop("options", None)
        channel.send(CompiledWith({name: value for name, value in options.items() if _is_literal(value)}))
        backend = self.observer.probes.backend
        return {"backend": backend, "dynamic": options.get("dynamic")} if backend else options

    def _observe(self, original: Any, compiled: Callable[..., Any], reference: Any) -> Callable[..., Any]:
        def run_call(args: Any, kwargs: dict[str, Any]) -> Any:
            return self.observer.run_call(original, compiled, reference, args, kwargs)

        @functools.wraps(compiled)
        def observed(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(*args, **kwargs)
            return run_call(args, kwargs)

        # After a graph break, Dynamo would compile this one code object for every inner function, up to its limit.
        never_compile(observed)
        vars(observed).update(__wrapped__=original, _compilecheck_observed=True)
        if hasattr(compiled, "_torchdynamo_wrapper_id"):  # by which torch knows its own wrapper, and looks through it
            vars(observed).update(_torchdynamo_wrapper_id=id(observed))
        return observed

    def _ignored(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """Even in eager mode, operators such as flex_attention and cond trace their functions with torch.compile."""

        def ignored(*args: Any, **kwargs: Any) -> Any:
            return self.observer.ignoring(functools.partial(compiled, *args, **kwargs))

        never_compile(ignored)
        return ignored


def _is_torchs(caller: types.FrameType) -> bool:
    if caller.f_code in (torch.nn.Module.compile.__code__, torch.compiler.compile.__code__):
        return False
    return caller.f_code.co_filename.startswith(_TORCH)


def _is_compiled_autograd(model: Any) -> bool:
    return in_backward_pass() and isinstance(model, torch.fx.GraphModule)


def _is_literal(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_literal, value.values()))
    return isinstance(value, bool | int | float | str | None)
