"""Makes one `if` in torch go a given way whenever its test reads given values."""

import ast
import builtins
import gc
import importlib
import sys
import types
from pathlib import Path
from typing import Any

from compilecheck.protocol.probes import Branch
from compilecheck.worker.hooks.branch_values import ROOT, names_in, values_of
from compilecheck.worker.patches import Patches


def install(patches: Patches, branch: Branch) -> None:
    path = ROOT + branch.file
    importlib.import_module(branch.file.removesuffix(".py").removesuffix("/__init__").replace("/", "."))
    tree = ast.parse(Path(path).read_bytes())
    statement = next(node for node in ast.walk(tree) if isinstance(node, ast.If) and node.lineno == branch.line)
    names = names_in(statement.test)

    def decide(natural: Any) -> Any:
        return branch.outcome if values_of(names, sys._getframe(1)) == branch.values else natural

    patches.add(builtins, "_compilecheck_decide", decide)
    statement.test = ast.Call(ast.Name("_compilecheck_decide", ast.Load()), [statement.test], [])
    patched = compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)
    replacements = {(code.co_name, code.co_firstlineno): code for code in _enclosing(patched, branch.line)}
    for function in _functions():
        code = function.__code__
        if code.co_filename == path and (code.co_name, code.co_firstlineno) in replacements:
            patches.set(function, "__code__", replacements[code.co_name, code.co_firstlineno])


def _enclosing(code: types.CodeType, line: int) -> list[types.CodeType]:
    inner = [each for const in code.co_consts if isinstance(const, types.CodeType) for each in _enclosing(const, line)]
    return [code, *inner] if inner or any(number == line for _, _, number in code.co_lines()) else []


def _functions() -> list[types.FunctionType]:
    gc.unfreeze()  # frozen objects are not listed
    found = [each for each in gc.get_objects() if type(each) is types.FunctionType]
    gc.freeze()
    return found
