"""Calls a function right after a module has been imported. Loaded in every process, so it imports almost nothing."""

from __future__ import annotations

import importlib.util
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class ImportHook:
    def __init__(self) -> None:
        self._waiting: dict[str, Callable[[Any], None]] = {}
        self._searching = False
        sys.meta_path.insert(0, self)

    def after(self, name: str, callback: Callable[[Any], None]) -> None:
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self._waiting[name] = callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            # Only now is it imported: a program may look for a module just to see whether it is there.
            def exec_module(module: Any) -> None:
                execute(module)
                if callback := self._waiting.pop(module.__name__, None):
                    callback(module)

            spec.loader.exec_module = exec_module
        return spec
