"""Reads the scenarios of a file, and runs one point of one."""

import importlib.util
import inspect
import itertools
import os
import sys
from collections.abc import Callable
from typing import Any

from compilecheck.authoring import VARIED, Case, _Param, _Scenario
from compilecheck.protocol.answers import Described, Expectation, Parameter, ScenarioInfo
from compilecheck.protocol.limits import Limits
from compilecheck.protocol.programs import ScenarioRun, Source
from compilecheck.worker.programs.source import Loader


def _scenarios(loader: Loader, source: Source) -> dict[str, _Scenario]:
    stem = os.path.splitext(os.path.basename(source.path))[0]
    # The file's own name, unless that would hide another module, as a `random.py` would.
    free = stem.isidentifier() and stem not in sys.modules and not importlib.util.find_spec(stem)
    module = loader.execute(source, stem if free else "_scenario_file")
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
        if scenario.variations and name in VARIED:
            raise TypeError(f"parameter '{name}' is one of those that variations=True adds: give yours another name")
        found[name] = param
    return found | {name: _Param(default) for name, default in VARIED.items() if scenario.variations}


def _expectations(scenario: _Scenario) -> list[Expectation]:
    """The failure that is expected at each point of the scenario's own grid."""
    expect, params = scenario.expect, _parameters(scenario)
    if not callable(expect):
        return [Expectation({}, expect)]
    names = [name for name in inspect.signature(expect).parameters if name in params]
    points = [
        dict(zip(names, values))
        for values in itertools.product(*(params[n].sweep or [params[n].default] for n in names))
    ]
    return [Expectation(point, expect(**point)) for point in points]


def describe(loader: Loader, source: Source) -> Described:
    return Described(
        {
            name: ScenarioInfo(
                summary=(inspect.getdoc(scenario.build) or "").partition("\n")[0],
                device=scenario.device,
                timeout=scenario.timeout,
                known=scenario.known,
                limits=Limits(**scenario.limits),
                expected=_expectations(scenario),
                params={key: Parameter(**vars(param)) for key, param in _parameters(scenario).items()},
                variations=scenario.variations,
            )
            for name, scenario in _scenarios(loader, source).items()
        }
    )


def example(loader: Loader, point: ScenarioRun, device: str) -> Case:
    scenario = _scenarios(loader, point.source)[point.function]
    values: dict[str, Any] = {**{name: param.default for name, param in _parameters(scenario).items()}, **point.params}
    if "device" in inspect.signature(scenario.build).parameters:
        values["device"] = device
    varied = {name: values.pop(name) for name in VARIED if scenario.variations}
    case = scenario.build(**values)
    if not isinstance(case, Case):
        raise TypeError(f"the scenario returned {type(case).__name__}, not a compilecheck.Case")
    if not varied:
        return case
    from compilecheck.worker.samples.variations import vary

    return vary(case, **varied)


def run(loader: Loader, point: ScenarioRun, device: str, compile_case: Callable[[Case], Callable[..., Any]]) -> None:
    import torch
    from torch.utils import _pytree as pytree

    case = example(loader, point, device)
    result = compile_case(case)(*case.inputs)
    if case.backward:
        outputs = [leaf for leaf in pytree.tree_leaves(result) if getattr(leaf, "requires_grad", False)]
        if not outputs:
            raise ValueError("backward=True, but no output requires a gradient: set requires_grad on an input")
        # Random weights: under a plain sum, the gradient of a softmax or a norm is all zero.
        torch.autograd.backward(outputs, [torch.randn_like(output) for output in outputs])
