"""The compiler's settings that come from environment variables.

torch reads those once, as it imports its modules of settings. To learn what other variables would give, the source of
such a module is run again, under another name.
"""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from unittest import mock

from compilecheck.worker.patches import Patches

CONFIGS = ("torch._inductor.config", "torch._functorch.config", "torch._dynamo.config")
_OURS = re.compile(r"REMOTE_CACHE|_DIR$|COMPILE_THREADS")  # a trial has its own
_SOURCES = ("default", "env_value_default", "env_value_force")  # of a setting's value, below the program's own
_COPY = "compilecheck_copy_of_settings"
Setting = tuple[Any, str]  # a module of settings, and a name in it


def follow_the_script(patches: Patches, when_read: Callable[[], None]) -> None:
    """A script may set variables before it first imports the compiler, which here is imported already."""
    before, real = dict(os.environ), builtins.__import__
    is_due = True

    def importing(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        nonlocal is_due
        names = [f"{name}.{each}" for each in fromlist or ("",)]
        if is_due and any(each.startswith(("torch._dynamo.", "torch._inductor.")) for each in names):
            is_due = False
            if builtins.__import__ is importing:
                builtins.__import__ = real
            _adopt(_differences(before, dict(os.environ)))
            when_read()
        return real(name, globals, locals, fromlist, level)

    patches.set(builtins, "__import__", importing)


def chosen() -> Iterator[tuple[str, list[Setting]]]:
    """Each variable that changes a setting, with the settings that it changes."""
    for name in list(os.environ):
        if changed := list(_differences(dict(os.environ), _without(name))):
            yield name, changed


def unset(name: str) -> None:
    _adopt(_differences(dict(os.environ), _without(name)))
    del os.environ[name]


def _without(name: str) -> dict[str, str]:
    return {each: value for each, value in os.environ.items() if each != name}


def _adopt(entries: Mapping[Setting, Any]) -> None:
    for (config, key), entry in entries.items():
        for source in _SOURCES:
            setattr(config._config[key], source, getattr(entry, source))


def _differences(before: Mapping[str, str], after: Mapping[str, str]) -> dict[Setting, Any]:
    """torch's entries for the settings that differ, as they are `after`."""
    names = {name for name, _ in before.items() ^ after.items() if not _OURS.search(name)}
    kept = {name: value for name, value in before.items() if name not in names}
    after = kept | {name: value for name, value in after.items() if name in names}
    found: dict[Setting, Any] = {}
    for config in map(importlib.import_module, CONFIGS) if names else ():
        if any(f'"{name}"' in _source(config.__file__) for name in names):
            old, new = _entries(config, before), _entries(config, after)
            found |= {(config, key): entry for key, entry in new.items() if _values(entry) != _values(old[key])}
    return found


@functools.cache
def _source(path: str) -> str:
    return Path(path).read_text(encoding="utf-8")


def _entries(config: Any, variables: Mapping[str, str]) -> dict[str, Any]:
    spec = importlib.util.spec_from_file_location(_COPY, config.__file__)
    assert spec and spec.loader
    copy = sys.modules[_COPY] = importlib.util.module_from_spec(spec)
    with contextlib.ExitStack() as stack:
        stack.callback(sys.modules.pop, _COPY)
        stack.enter_context(mock.patch.object(os, "environ", dict(variables)))
        spec.loader.exec_module(copy)
    return copy._config


def _values(entry: Any) -> list[Any]:
    """A function or a list is another object in each copy, and no variable sets one."""
    values = [getattr(entry, source) for source in _SOURCES]
    return [each if isinstance(each, bool | int | float | str) else None for each in values]
