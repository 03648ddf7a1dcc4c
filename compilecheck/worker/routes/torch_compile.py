"""Stands in for `torch.compile`, so that the observer sees every call of what it returns."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from compilecheck.authoring import Case
from compilecheck.protocol.events import CompiledWith
from compilecheck.worker import channel
from compilecheck.worker.patches import Patches
from compilecheck.worker.routes.base import Route

_TORCH = os.path.dirname(torch.__file__) + os.sep
_real_compile = torch.compile


class TorchCompile(Route):
    def install(self, patches: Patches) -> None:
        @functools.wraps(_real_compile)
        def stand_in(model: Any = None, **options: Any) -> Any:
            if torch.compiler.is_compiling():
                return model
            if model is None:
                return functools.partial(stand_in, **options)
            caller = sys._getframe(1).f_code
            # torch compiles for its own purposes too, even in eager mode: flex_attention and cond do.
            internal = caller.co_filename.startswith(_TORCH) and caller is not torch.nn.Module.compile.__code__
            if internal or inspect.isclass(model) or options.get("disable"):
                return _real_compile(model, **options)
            return self._compile(model, options)

        patches.set(torch, "compile", stand_in)
        if self.observer.job.role == "eager_only":  # also for what is compiled by other routes
            patches.enter_context(torch.compiler.set_stance("force_eager"))

    def compile_case(self, case: Case) -> Callable[..., Any]:
        return self._compile(case.fn, case.compile_options, case.reference)

    def _compile(self, model: Any, options: dict[str, Any], reference: Any = None) -> Any:
        compiled = _real_compile(model, **self._overridden(options))
        if isinstance(compiled, torch.nn.Module):
            compiled.forward = self._observe(model, compiled.forward, reference)
            return compiled
        return self._observe(model, compiled, reference)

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
        run_call = self.observer.run_call

        @functools.wraps(compiled)
        def observed(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return original(*args, **kwargs)
            return run_call(original, compiled, reference, args, kwargs)

        vars(observed).update(__wrapped__=original, _compilecheck_observed=True)
        return observed


def _is_literal(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_literal, value.values()))
    return isinstance(value, bool | int | float | str | None)
