"""Runs the cells of a notebook through IPython, so that its magics work."""

import ast
import os
import shutil
import sys
import tempfile
from typing import Any

from compilecheck.protocol.programs import NotebookRun
from compilecheck.worker.programs.source import Loader


def run(loader: Loader, notebook: NotebookRun) -> None:
    try:
        from IPython.core.compilerop import CachingCompiler
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config
    except ImportError:
        raise ImportError(f"a notebook needs IPython beside torch: {sys.executable} -m pip install ipython") from None

    path, running = loader.unpack(notebook.source), 0

    class Compiler(CachingCompiler):
        def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
            # A magic such as %%capture runs its body as a cell of its own, below the magic's line.
            inner = "" if raw_code == notebook.cells[running - 1] else ", below its magic"
            return f"<cell {running} of {os.path.basename(path)}{inner}>"

    class Shell(InteractiveShell):
        def init_virtualenv(self) -> None:
            """IPython would put the packages of $VIRTUAL_ENV before those of the interpreter under test."""

        def enable_gui(self, gui: Any = None) -> None:
            """%matplotlib asks for this, and a trial has no screen."""

    class Rewrite(ast.NodeTransformer):
        def visit_Module(self, node: ast.Module) -> ast.Module:
            return loader.rewrite(node)

    os.makedirs(os.path.dirname(path), exist_ok=True)
    os.chdir(os.path.dirname(path))  # as Jupyter does
    programs = os.path.dirname(sys.executable)
    if os.path.dirname(shutil.which("python") or "") != programs:  # `!python` means the notebook's own
        os.environ["PATH"] = f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    os.environ.setdefault("MPLBACKEND", "agg")
    config = Config({"HistoryManager": {"enabled": False}})
    shell = Shell.instance(config=config, compiler_class=Compiler, ipython_dir=tempfile.mkdtemp())
    shell.ast_transformers.append(Rewrite())
    for running, cell in enumerate(notebook.cells, 1):
        result = shell.run_cell(cell, store_history=True)
        if running not in notebook.may_raise:
            result.raise_error()
