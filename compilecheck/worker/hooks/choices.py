"""Notes the settings and the modes that the program chooses, and undoes those that an experiment names."""

import importlib
import linecache
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compilecheck.frames import Frame, user_frame
from compilecheck.protocol.faults import Chose
from compilecheck.protocol.outcomes import UserLine
from compilecheck.worker import channel
from compilecheck.worker.hooks import variables
from compilecheck.worker.hooks.skipped_code import never_compile
from compilecheck.worker.patches import Patches

_NOT_THE_PROGRAMS = ("trace.", "_", "compile_threads")
_PASS_WRITES_ON = ("/torch/utils/_config_module.py", "/contextlib.py")
_INFERENCE = "torch.inference_mode"


def install(patches: Patches, undone: Sequence[str], joins_late: bool) -> None:
    """A process that `joins_late` has run some of the program already."""
    if joins_late:
        by_variables = note_variables(undone)
        for config, key, value in list(changed_settings()):
            if (config, key) not in by_variables and _note_setting(config, key, value, None) in undone:
                setattr(config, key, config._config[key].default)
    _watch_settings(patches, undone)
    _watch_inference_mode(patches, _INFERENCE in undone)


def note_variables(undone: Sequence[str]) -> list[variables.Setting]:
    """Once torch has read them. Returns the settings that they change."""
    changed = []
    for name, settings in list(variables.chosen()):
        if own := [(config, key) for config, key in settings if not key.startswith(_NOT_THE_PROGRAMS)]:
            changed += own
            channel.send(Chose(name, f"{name}={os.environ[name]} in the environment"))
            if name in undone:
                variables.unset(name)
    return changed


def changed_settings(by_variables: Sequence[variables.Setting] = ()) -> Iterator[tuple[Any, str, Any]]:
    """Each with its module, its name and its value. torch takes what most variables give for the default."""
    for config in map(importlib.import_module, variables.CONFIGS):
        for key, value in config.get_config_copy().items():
            # By its value: torch takes a setting for changed once it has been saved and loaded, as a compile does.
            is_changed = (config, key) in by_variables or value != config._config[key].default
            if _is_plain(value) and not key.startswith(_NOT_THE_PROGRAMS) and is_changed:
                yield config, key, value


def _is_plain(value: Any) -> bool:
    return isinstance(value, bool | int | float | str)


def _note_setting(config: Any, key: str, value: Any, line: UserLine | None) -> str:
    name = f"{config.__name__}.{key}"
    channel.send(Chose(name, f"{name} = {value!r}" if _is_plain(value) else name, line))
    return name


def _line(frame: Frame | None) -> UserLine | None:
    return frame and UserLine(*frame[:3], linecache.getline(frame.path, frame.line).strip())


def _watch_settings(patches: Patches, undone: Sequence[str]) -> None:
    from torch.utils._config_module import ConfigModule

    write = ConfigModule.__setattr__

    def watched(config: Any, key: str, value: Any) -> None:
        paths = (each.f_code.co_filename for each, _ in traceback.walk_stack(sys._getframe(1)))
        writer = Frame(next((path for path in paths if not path.endswith(_PASS_WRITES_ON)), ""), 0, "")
        is_choice = not (writer.module or writer.is_ours or key.startswith(_NOT_THE_PROGRAMS))
        is_change = is_choice and getattr(config, key, value) != value
        if not is_change or _note_setting(config, key, value, channel.users_line()) not in undone:
            write(config, key, value)

    never_compile(watched)
    patches.set(ConfigModule, "__setattr__", watched)


def _watch_inference_mode(patches: Patches, is_undone: bool) -> None:
    """Undone, it is `no_grad`. Inside a compiled function, Dynamo enters the mode by its own means."""
    from torch._dynamo.variables.ctx_manager import GradModeVariable, InferenceModeVariable

    enter, create = torch.inference_mode.__enter__, InferenceModeVariable.create

    def entered(mode: Any) -> None:
        if mode.mode:
            channel.send(Chose(_INFERENCE, _INFERENCE, channel.users_line()))
        if not (mode.mode and is_undone):
            return enter(mode)
        mode._inference_mode_context = torch.no_grad()  # which the mode's own `__exit__` leaves
        return mode._inference_mode_context.__enter__()

    def traced(tracer: Any, is_on: Any, **options: Any) -> Any:
        if is_on:
            frame = Frame(tracer.f_code.co_filename, tracer.lineno, tracer.f_code.co_name)
            channel.send(Chose(_INFERENCE, _INFERENCE, _line(user_frame([frame]))))
        return GradModeVariable.create(tracer, False) if is_on and is_undone else create(tracer, is_on, **options)

    never_compile(entered)
    patches.set(torch.inference_mode, "__enter__", entered)
    patches.set(InferenceModeVariable, "create", staticmethod(traced))
