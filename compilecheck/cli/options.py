"""The options that several commands share, declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from compilecheck.settings import Settings


@dataclass
class Invocation:
    words: list[str]
    script_args: list[str]  # what followed `--`


def scenario_names(incomplete: str) -> list[str]:
    from compilecheck.targets.built_in import built_in_names

    return [name for name in built_in_names() if name.startswith(incomplete)]


def _complete_target(incomplete: str) -> list[str]:
    import glob

    return [
        *scenario_names(incomplete),
        *glob.glob(f"{glob.escape(incomplete)}*.py"),
        *glob.glob(f"{glob.escape(incomplete)}*/"),
    ]


_TARGET = typer.Argument(
    help="A script, notebook, scenario or bug report (- for standard input); its arguments go after --. "
    "Without one, a whole command goes after --.",
    autocompletion=_complete_target,
    show_default=False,
)
Target = Annotated[str | None, _TARGET]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=V1,V2", help="Set a parameter, or a script's variable."),
]
Repo = Annotated[Path | None, typer.Option(metavar="PATH", help="A clone of PyTorch, to name the commit too.")]
Json = Annotated[
    str | None, typer.Option("--json", metavar="PATH", help="Where the report goes; - for standard output.")
]


def _option(panel: str, kind: Any, flag: str, metavar: str, text: str) -> Any:
    return Annotated[
        kind | None, typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)
    ]


_WHERE, _HOW, _LIMITS = "Where to run", "How to compile and compare", "Limits"
_WELL = "How well it has to compile"
_SETTINGS = {
    "device": _option(
        _WHERE, str, "--device", "DEVICE", "auto, cpu, cuda or cuda:N. auto is cuda if the target names it."
    ),
    "gpu_profile": _option(_WHERE, str, "--gpu-profile", "NAME", "Simulate t4, a100, h100, b200 or a saved card."),
    "compile_only": _option(_WHERE, bool, "--compile-only", "", "Under a GPU profile, simulate no kernel."),
    "torch": _option(_WHERE, str, "--torch", "VERSION", "A release, latest, nightly or a date; built and cached."),
    "python": _option(_WHERE, str, "--python", "PATH", "Another interpreter that has torch."),
    "index": _option(_WHERE, str, "--index", "URL", "Where torch builds come from."),
    "packages": _option(_WHERE, list[str], "--with", "PACKAGE", "Also install this into built environments."),
    "ray": _option(_WHERE, str, "--ray", "ADDRESS", "Run the trials on a Ray cluster."),
    "backend": _option(_HOW, str, "--backend", "NAME", "Override the target's backend."),
    "mode": _option(_HOW, str, "--mode", "NAME", "Override the target's mode."),
    "dynamic": _option(_HOW, bool, "--dynamic/--no-dynamic", "", "Override dynamic."),
    "fullgraph": _option(_HOW, bool, "--fullgraph/--no-fullgraph", "", "Override fullgraph."),
    "seed": _option(_HOW, int, "--seed", "N", "The random seed; 0 by default."),
    "rtol": _option(_HOW, float, "--rtol", "X", "Accept this relative error."),
    "atol": _option(_HOW, float, "--atol", "X", "Accept this absolute error."),
    "max_graph_breaks": _option(_WELL, int, "--max-graph-breaks", "N", "Fail if the graph breaks in more places."),
    "max_recompiles": _option(_WELL, int, "--max-recompiles", "N", "Fail if Dynamo recompiles more often."),
    "max_compile_seconds": _option(_WELL, float, "--max-compile-seconds", "S", "Fail if compiling takes longer."),
    "max_slowdown": _option(_WELL, float, "--max-slowdown", "X", "Fail if compiled takes over X times eager's time."),
    "strict": _option(_HOW, bool, "--strict", "", "Fail on differences that PyTorch intends, too."),
    "every_call": _option(_HOW, bool, "--every-call", "", "Compare every call, however long that takes."),
    "warm_cache": _option(_HOW, bool, "--warm-cache", "", "Start from a copy of your own compiler caches."),
    "calls": _option(_LIMITS, int, "--calls", "N", "End the program after N compiled calls."),
    "jobs": _option(_LIMITS, int, "--jobs", "N", "Trials at once; by default, what cores and memory allow."),
    "timeout": _option(_LIMITS, float, "--timeout", "SECONDS", "For each attempt; by default, 300 without progress."),
    "memory_limit": _option(_LIMITS, str, "--memory-limit", "SIZE", "For each trial, such as 8G."),
    "budget": _option(_LIMITS, float, "--budget", "SECONDS", "Then stop, with the best answer so far."),
    "max_trials": _option(_LIMITS, int, "--max-trials", "N", "Then stop, with the best answer so far."),
    "in_place": _option(_WHERE, bool, "--in-place", "", "Let every trial change your real files."),
    "writable": _option(_WHERE, list[str], "--writable", "PATH", "Let the writes in this folder be real."),
    "trust": _option(_WHERE, bool, "--trust", "", "Run a bug report's code as your own, with your files and network."),
    "show_output": _option(_WHERE, bool, "--show-output", "", "Show what the program prints, on standard error."),
    "resume": _option(_LIMITS, bool, "--resume", "", "Reuse the finished trials of an earlier run."),
}
assert set(_SETTINGS) == {field.name for field in fields(Settings)}


def with_settings(*only: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's `settings` argument by the options that make one up."""
    chosen = {name: option for name, option in _SETTINGS.items() if name in only or not only}

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: value for name in chosen if (value := arguments.pop(name)) is not None}
            command(settings=Settings(**given), **arguments)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "settings"]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
            for name, option in chosen.items()
        ]
        run.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return run

    return decorate
