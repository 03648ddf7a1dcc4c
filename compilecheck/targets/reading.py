"""Turns what the user named into a target, without running anything."""

import ast
import itertools
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from compilecheck import privacy
from compilecheck.errors import UsageError, suggest
from compilecheck.targets import command, cuda, local_imports, notebook
from compilecheck.targets.built_in import built_in_folder, built_in_names
from compilecheck.targets.posted import target as posted
from compilecheck.targets.scenario import Scenario, defines_scenario
from compilecheck.targets.script import Script, parameter_for
from compilecheck.targets.slots import slots
from compilecheck.targets.target import SourceFile, Target


def after_dashes(words: Sequence[str]) -> tuple[str, list[str]]:
    """The name and the arguments of a target that is given as a whole command line."""
    first = words[0] if words else ""
    is_quoted_command = " " in first and not Path(first.partition(":")[0]).is_file()
    if first in built_in_names() or (re.search(r"\.((?i:ipynb)|py(:\w+)?)$", first) and not is_quoted_command):
        return first, list(words[1:])
    return command.COMMAND, list(words)


def read(name: str, args: tuple[str, ...] = ()) -> Target:
    privacy.remember(args)
    if name == command.COMMAND:
        return command.read(args)
    if posted.NAME.fullmatch(name):
        return posted.read(name, args)
    file, function = name, ""
    if name in built_in_names():
        file = str(built_in_folder() / f"{name}.py")
    elif ".py:" in name:
        file, _, function = name.rpartition(":")
    path = Path(file).expanduser()
    if not path.is_file():
        if path.is_dir():
            raise UsageError(f"{name} is a folder. Name a script or a scenario file in it.")
        if path.suffix or "/" in name:
            near = [str(each) for each in path.parent.glob("*.py")]
            raise UsageError(f"No such file: {file}. {suggest(file, near) if near else 'Check the path.'}")
        raise UsageError(
            f"No scenario or file is called '{name}'. {suggest(name, built_in_names())}"
            + (f" To check a command, put -- before it: compilecheck check -- {name} ..." if shutil.which(name) else "")
        )
    if path.suffix.lower() == ".ipynb":
        cells = notebook.code_cells(path)
        script = from_source(name, path.resolve(), notebook.as_script(cells), args)
        if not isinstance(script, Script):
            raise UsageError(f"{name} defines a scenario. Put that into a .py file.")
        return notebook.Notebook(**vars(script), cells=cells)
    target = from_source(name, path.resolve(), local_imports.read_source(path), args)
    if isinstance(target, Scenario):
        return replace(target, function=function)
    if function:
        raise UsageError(f"{file} defines no scenario, so drop ':{function}' to run it as a script.")
    return target


def from_source(name: str, path: Path, text: str, args: tuple[str, ...] = ()) -> SourceFile:
    try:
        tree = ast.parse(text, str(path))
    except (SyntaxError, ValueError, RecursionError) as error:
        hint = " For a log, use classify. A bug report must end in .md, .txt or .json." if path.suffix != ".py" else ""
        raise UsageError(f"{name} is not valid Python: {error}.{hint}") from None
    neighbours = local_imports.neighbours(tree, path)
    privacy.remember_program([text, *neighbours.values()], args, [Path.cwd(), path.parent])
    on_gpu, is_placed = any(cuda.is_device(arg.rpartition("=")[2]) for arg in args), False
    for each in itertools.chain([tree], map(ast.parse, neighbours.values())):  # one at a time
        on_gpu, is_placed = on_gpu or cuda.names_cuda(each), is_placed or cuda.uses_placing_library(each)
    on_gpu = on_gpu and not cuda.told_cpu(args)
    if defines_scenario(tree):
        return Scenario(name=name, args=args, names_cuda=on_gpu, path=path, text=text, neighbours=neighbours)
    found = slots(tree)
    return Script(
        name=name,
        args=args,
        names_cuda=on_gpu,
        uses_placing_library=is_placed and not cuda.told_cpu(args),
        path=path,
        text=text,
        neighbours=neighbours,
        slots=found,
        params={name: parameter_for(slot.value) for name, slot in found.items()},
    )
