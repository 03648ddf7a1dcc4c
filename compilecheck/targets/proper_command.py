"""Some Python files are not meant to be run as scripts. This finds the command that does run them."""

import ast
import itertools
import os
import re

from compilecheck.targets.script import Script
from compilecheck.targets.target import Target


def proper_command(target: Target, reason: str) -> tuple[str, list[str]] | None:
    """Why the script gave no verdict, and the command to check instead. `reason` is the trial's."""
    if not isinstance(target, Script) or target.path.suffix != ".py":
        return None
    path, relative = target.path, os.path.relpath(target.path)
    packages = list(itertools.takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    root = packages[-1].parent if packages else path.cwd()
    parts = path.with_suffix("").relative_to(root).parts if path.is_relative_to(root) else ()
    if len(parts) > 1 and ("relative import" in reason or f"No module named '{parts[0]}'" in reason):
        there = [] if root == path.cwd() else ["env", "-C", os.path.relpath(root)]
        return "is part of a package, so it needs python -m", [*there, "python", "-m", ".".join(parts), *target.args]
    if re.search(r"\b(RANK|WORLD_SIZE|MASTER_ADDR)\b|LOCAL_RANK", reason):
        command = ["torchrun", "--nproc-per-node", "2", relative, *target.args]
        return "expects several ranks, so it needs torchrun", command
    if "nothing was compiled" in reason and _holds_tests(ast.parse(target.text)):
        return "holds tests, so it needs pytest", ["pytest", relative, *target.args]
    return None


def _holds_tests(tree: ast.Module) -> bool:
    """A `test` that the script calls itself is none, and neither is a model's `test_step`."""
    nodes = list(ast.walk(tree))
    not_tests = {node.id for node in nodes if isinstance(node, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.ClassDef):
            is_suite = node.name.startswith("Test") or any("Test" in ast.unparse(base) for base in node.bases)
            if not is_suite:
                not_tests.update(each.name for each in node.body if isinstance(each, ast.FunctionDef))
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return any(name.startswith("test") for name in functions - not_tests)
