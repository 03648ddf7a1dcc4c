"""Runs a script as `python` would."""

import ast
import importlib.util
import os
import tempfile
import traceback
from dataclasses import replace
from multiprocessing import spawn
from pathlib import Path
from typing import Any

from compilecheck.protocol import messages
from compilecheck.protocol.programs import Source
from compilecheck.worker import channel
from compilecheck.worker.programs import ending
from compilecheck.worker.programs.source import Loader

EDITED_FILE = "edited-script"  # in the trial's folder


def run(loader: Loader, source: Source) -> None:
    _give_new_processes(replace(source, path=loader.path_of(source), neighbours={}))
    try:
        loader.execute(source, "__main__")
    except SystemExit as stop:
        if stop.code not in (0, None):
            raise
        path, tree = loader.path_of(source), ast.parse(source.text)
        lines = [line for frame, line in traceback.walk_tb(stop.__traceback__) if frame.f_code.co_filename == path]
        if not all(_is_last(tree, line) for line in lines):
            channel.doubt(f"the script exited early, at line {lines[-1]}")
    ending.finish_threads_and_handlers()


def _give_new_processes(source: Source) -> None:
    """They would read the script from its file, which lacks the values of this trial's parameters."""
    file = Path(source.path)
    if file.is_file() and importlib.util.decode_source(file.read_bytes()) == source.text:
        return
    Path(os.environ["COMPILECHECK_TRIAL"], EDITED_FILE).write_bytes(messages.encode(source))
    prepare = spawn.get_preparation_data

    def with_this_text(name: str) -> dict[str, Any]:
        copy = Path(tempfile.mkdtemp(), file.name)
        copy.write_text(source.text, encoding="utf-8")
        return prepare(name) | {"init_main_from_path": str(copy)}

    spawn.get_preparation_data = with_this_text


def _is_last(node: ast.AST, line: int, last: bool = True) -> bool:
    """Whether nothing would have followed this line in its function or module."""
    for field in ("body", "orelse", "finalbody", "handlers"):
        block: Any = getattr(node, field, None)
        for statement in block if isinstance(block, list) else []:
            if statement.lineno <= line <= statement.end_lineno:
                ends = last and statement is block[-1] and not isinstance(statement, ast.For | ast.While)
                return _is_last(statement, line, isinstance(statement, ast.FunctionDef) or ends)
    return last
