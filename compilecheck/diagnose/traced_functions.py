"""The functions of installed packages that Dynamo was tracing when it failed."""

import ast
import re
from pathlib import Path
from typing import NamedTuple

from compilecheck.frames import Frame
from compilecheck.verdicts.judgement import error_in

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([\w/]+?)(?:/__init__)?\.py")


class Function(NamedTuple):
    module: str
    name: str  # with its class, if it has one


def in_packages(traceback: str) -> list[Function]:
    """From the innermost outwards. Those that cannot be reached by a name, such as inner functions, are left out."""
    found = []
    for frame in reversed(error_in(traceback).user_frames):
        installed = _INSTALLED.fullmatch(frame.path)
        if installed and not frame.is_compiler and (name := _name_of(frame)):
            found.append(Function(installed[1].replace("/", "."), name))
    return list(dict.fromkeys(found))


def _name_of(frame: Frame) -> str | None:
    try:
        tree = ast.parse(Path(frame.path).read_bytes())
    except (OSError, SyntaxError):  # the trial may have run on another machine, or on a newer Python
        return None
    around = [
        node
        for node in ast.walk(tree)  # which goes from the outside in
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and node.lineno <= frame.line <= (node.end_lineno or 0)
    ]
    is_reachable = around and all(isinstance(node, ast.ClassDef) for node in around[:-1])
    return ".".join(node.name for node in around) if is_reachable else None
