"""Notes the settings and the modes that the program chooses, and undoes those that an experiment names."""

import importlib
import linecache
import sys
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compilecheck.frames import Frame, user_frame
from compilecheck.protocol.faults import Chose
from compilecheck.protocol.outcomes import UserLine
from compilecheck.worker import channel
from compilecheck.worker.hooks.skipped_code import never_compile
from compilecheck.worker.patches import Patches

_CONFIGS = ("torch._inductor.config", "torch._functorch.config", "torch._dynamo.config")
_NOT_THE_PROGRAMS = ("trace.", "_", "compile_threads")
_PASS_WRITES_ON = ("/torch/utils/_config_module.py", "/contextlib.py")
_INFERENCE = "torch.inference_mode"


def install(patches: Patches, undone: Sequence[str], joins_late: bool) -> None:
    """A process that `joins_late` has run some of the program already."""
    for config, key, value in list(changed_settings()) if joins_late else ():
        if _note_setting(config, key, value, None) in undone:
            setattr(config, key, config._config[key].default)
    _watch_settings(patches, undone)
    _watch_inference_mode(patches, _INFERENCE in undone)


def changed_settings() -> Iterator[tuple[Any, str, Any]]:
    """Each with its module, its name and its value."""
    for config in map(importlib.import_module, _CONFIGS):
        for key, value in config.get_config_copy().items():
            # By its value: torch takes a setting for changed once it has been saved and loaded, as a compile does.
            if _is_plain(value) and not key.startswith(_NOT_THE_PROGRAMS) and value != config._config[key].default:
                yield config, key, value


def _is_plain(value: Any) -> bool:
    return isinstance(value, bool | int | float | str)


def _note_setting(config: Any, key: str, value: Any, line: UserLine | None) -> str:
    name = f"{config.__name__}.{key}"
    channel.send(Chose(name, f"{name} = {value!r}" if _is_plain(value) else name, line))
    return name


def _line(frame: Frame | None) -> UserLine | None:
    return frame and UserLine(*frame[:3], linecache.getline(frame.path, frame.line).strip())


def _users_line() -> UserLine | None:
    stack = [Frame(each.f_code.co_filename, line, each.f_code.co_name) for each, line in traceback.walk_stack(None)]
    return _line(user_frame(stack[::-1]))


def _watch_settings(patches: Patches, undone: Sequence[str]) -> None:
    from torch.utils._config_module import ConfigModule

    write = ConfigModule.__setattr__

    def watched(config: Any, key: str, value: Any) -> None:
        paths = (each.f_code.co_filename for each, _ in traceback.walk_stack(sys._getframe(1)))
        writer = Frame(next((path for path in paths if not path.endswith(_PASS_WRITES_ON)), ""), 0, "")
        is_choice = not (writer.module or writer.is_ours or key.startswith(_NOT_THE_PROGRAMS))
        is_change = is_choice and getattr(config, key, value) != value
        if not is_change or _note_setting(config, key, value, _users_line()) not in undone:
            write(config, key, value)

    never_compile(watched)
    patches.set(ConfigModule, "__setattr__", watched)


def _watch_inference_mode(patches: Patches, is_undone: bool) -> None:
    """Undone, it is `no_grad`. Inside a compiled function, Dynamo enters the mode by its own means."""
    from torch._dynamo.variables.ctx_manager import GradModeVariable, InferenceModeVariable

    enter, create = torch.inference_mode.__enter__, InferenceModeVariable.create

    def entered(mode: Any) -> None:
        if mode.mode:
            channel.send(Chose(_INFERENCE, _INFERENCE, _users_line()))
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
