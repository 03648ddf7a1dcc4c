"""Loads and runs the target: a script as `python` would, or one point of a scenario."""

import ast
import importlib.util
import inspect
import itertools
import linecache
import os
import sys
import traceback
import types
from typing import Any

from compilecheck.authoring import Case, _Param, _Scenario
from compilecheck.targets import cuda
from compilecheck.worker import channel
from compilecheck.worker.channel import Job


def _execute(job: Job, name: str) -> types.ModuleType:
    path, source = job["path"], job["source"]
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    # The text may differ from the file's. Triton and tracebacks must read the text that runs.
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    sys.path[:0] = [os.path.dirname(path), *([job["home"]] if "home" in job else [])]
    sys.argv = [path, *job.get("args", [])]
    tree = ast.parse(source, path)
    if job.get("redirect"):
        tree = cuda.redirect(tree)
    exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    return module


def run_script(job: Job) -> None:
    try:
        _execute(job, "__main__")
    except SystemExit as stop:
        if stop.code not in (0, None):
            raise
        lines = [
            line for frame, line in traceback.walk_tb(stop.__traceback__) if frame.f_code.co_filename == job["path"]
        ]
        tree = ast.parse(job["source"])
        if not all(_is_last(tree, line) for line in lines):
            channel.doubt(f"the script exited early, at line {lines[-1]}")


def _is_last(node: ast.AST, line: int, last: bool = True) -> bool:
    """Whether nothing would have followed this line in its function or module."""
    for field in ("body", "orelse", "finalbody", "handlers"):
        block: Any = getattr(node, field, None)
        for statement in block if isinstance(block, list) else []:
            if statement.lineno <= line <= statement.end_lineno:
                ends = last and statement is block[-1] and not isinstance(statement, ast.For | ast.While)
                return _is_last(statement, line, isinstance(statement, ast.FunctionDef) or ends)
    return last


def _scenarios(job: Job) -> dict[str, _Scenario]:
    stem = os.path.splitext(os.path.basename(job["path"]))[0]
    # The file's own name, unless that would hide another module, as a `random.py` would.
    free = stem.isidentifier() and stem not in sys.modules and not importlib.util.find_spec(stem)
    module = _execute(job, stem if free else "_scenario_file")
    return {name: value for name, value in vars(module).items() if isinstance(value, _Scenario)}


def _parameters(scenario: _Scenario) -> dict[str, _Param]:
    found = {}
    for name, argument in inspect.signature(scenario.build).parameters.items():
        if name == "device":
            continue
        if argument.default is argument.empty:
            raise TypeError(f"parameter '{name}' has no default: write {name}=Param(...)")
        param = argument.default if isinstance(argument.default, _Param) else _Param(argument.default)
        for value in (param.default, *param.sweep):
            if not isinstance(value, bool | int | float | str | None):
                raise TypeError(
                    f"parameter '{name}' has the value {value!r}: use a number, a string, a bool or None "
                    "(for a dtype, its name and getattr(torch, name))"
                )
        found[name] = param
    return found


def _expectations(scenario: _Scenario) -> list[tuple[dict[str, Any], str | None]]:
    """The failure that is expected at each point of the scenario's own grid."""
    expect, params = scenario.expect, _parameters(scenario)
    if not callable(expect):
        return [({}, expect)]
    names = [name for name in inspect.signature(expect).parameters if name in params]
    points = [
        dict(zip(names, values))
        for values in itertools.product(*(params[n].sweep or [params[n].default] for n in names))
    ]
    return [(point, expect(**point)) for point in points]


def describe_scenarios(job: Job) -> dict[str, Any]:
    return {
        name: {
            "summary": (inspect.getdoc(scenario.build) or "").partition("\n")[0],
            "device": scenario.device,
            "timeout": scenario.timeout,
            "known": scenario.known,
            "expected": _expectations(scenario),
            "params": {key: vars(param) for key, param in _parameters(scenario).items()},
        }
        for name, scenario in _scenarios(job).items()
    }


def run_scenario(job: Job, device: str) -> None:
    import torch
    from torch.utils import _pytree as pytree

    from compilecheck.worker.routes import torch_compile

    scenario = _scenarios(job)[job["scenario"]]
    values: dict[str, Any] = {name: param.default for name, param in _parameters(scenario).items()} | job["params"]
    if "device" in inspect.signature(scenario.build).parameters:
        values["device"] = device
    case = scenario.build(**values)
    if not isinstance(case, Case):
        raise TypeError(f"the scenario returned {type(case).__name__}, not a compilecheck.Case")
    result = torch_compile.compile_observed(case.fn, case.compile_options, case.reference)(*case.inputs)
    if case.backward:
        outputs = [leaf for leaf in pytree.tree_leaves(result) if getattr(leaf, "requires_grad", False)]
        if not outputs:
            raise ValueError("backward=True, but no output requires a gradient: set requires_grad on an input")
        # Random weights: under a plain sum, the gradient of a softmax or a norm is all zero.
        torch.autograd.backward(outputs, [torch.randn_like(output) for output in outputs])
