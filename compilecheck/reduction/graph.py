"""Writes any part of a captured graph as a script that needs only torch, and shrinks that part."""

import ast
import itertools
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from compilecheck.protocol.probes import CapturedGraph, TensorSketch
from compilecheck.reduction.inputs import REAL, Likeness, made_up
from compilecheck.search.shrink import shrink

FirstThatFails = Callable[[list[str]], int | None]
_IMPORTS = {
    "math": "import math",
    "operator": "import operator",
    "F": "import torch.nn.functional as F",
    "inf": "from math import inf",
    "nan": "from math import nan",
    "device": "from torch import device",
}
_TOLERANCES = {"torch.float32": 1e-4, "torch.float16": 1e-2, "torch.bfloat16": 5e-2}  # against float64
_DEFAULT_OPTIONS = {"backend": "inductor", "fullgraph": False, "disable": False}  # the others default to None
_SEED = "torch.manual_seed(0)"
_DRAWS, _FEW_ELEMENTS = 16, 100_000
_IN_PLACE = re.compile(r"[^\W_]_(\.\w+)?\(|\bout=|\binplace=True|\boperator\.i")
_KNOWN = {"torch", "slice", "Ellipsis", "getattr", "int", "float", "bool", "abs", "min", "max", "complex", *_IMPORTS}


@dataclass(frozen=True)
class Style:
    """What a script must do besides running the graph."""

    options: dict[str, Any]
    backward: bool
    kind: str  # of the failure
    on_gpu: bool
    simulated: bool  # the graph was captured on CPU tensors that stand for CUDA ones
    settings: tuple[str, ...] = ()  # lines that come before the inputs
    likeness: Likeness = "ordinary"
    odd: tuple[str, ...] = ()  # the kinds of odd value that the inputs hold
    real: frozenset[str] = frozenset()  # the inputs that keep their own values, as far as a script can hold them
    parameters: frozenset[str] = frozenset()  # the inputs that are passed as a module's weights are
    files: Mapping[str, str] = field(default_factory=dict)  # the inputs that are read from a recording


@dataclass(frozen=True)
class Node:
    name: str
    code: str
    reads: tuple[str, ...]
    assigns_to: str = ""  # the tensor whose items it sets, in which case it has no name


def _reads(node: ast.AST) -> tuple[str, ...]:
    names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load))
    return tuple(dict.fromkeys(names))


class EditableGraph:
    def __init__(self, captured: CapturedGraph, style: Style) -> None:
        self.captured, self.style, self.values = captured, style, captured.values
        function = next(node for node in ast.parse(captured.code).body if isinstance(node, ast.FunctionDef))
        self.nodes: list[Node] = []
        self.outputs: tuple[str, ...] = ()
        for statement in function.body:
            if isinstance(statement, ast.Return):
                self.outputs = _reads(statement)
            elif isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
                target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
                is_item = not isinstance(target, ast.Name)
                if isinstance(statement.value, ast.Constant | ast.Name) and not is_item:
                    continue  # it frees a value, or renames an input
                code = ast.unparse(statement if is_item else statement.value)
                reads = _reads(statement)
                # What a script cannot spell, such as a subgraph, is left out: its result becomes an input.
                if "higher_order" not in code and all(name in self.values or name in _KNOWN for name in reads):
                    name = ast.unparse(target)
                    self.nodes.append(
                        Node("", code, reads, name.partition("[")[0]) if is_item else Node(name, code, reads)
                    )

    def inputs(self, nodes: list[Node]) -> list[str]:
        made = {node.name for node in nodes}
        read = (name for node in nodes for name in node.reads)
        return list(dict.fromkeys(name for name in read if name in self.values and name not in made))

    def script(self, nodes: list[Node]) -> str:
        """It compiles and calls the graph. Whether the result is right is for compilecheck to say."""
        names, inputs = self._names(nodes), self.inputs(nodes)
        body = [
            f"    {names[node.name]} = {_rename(node.code, names)}" if node.name else f"    {_rename(node.code, names)}"
            for node in nodes
        ]
        returned = ", ".join(names[name] for name in self._outputs(nodes))
        lines = [f"def f({', '.join(names[name] for name in inputs)}):", *body, f"    return {returned}", "", ""]
        lines += [*self.style.settings, _SEED]
        lines += [f"{names[name]} = {self._input(name)}" for name in inputs]
        if self._differentiable(nodes) and not self.captured.grad_enabled:
            lines.append("torch.set_grad_enabled(False)")
        for device, dtype in self.captured.autocast.items():
            lines.append(f"torch.autocast({'cuda' if self.style.on_gpu else device!r}, {dtype}).__enter__()")
        lines.append(self._call(nodes, self._compiled))
        text = (
            "\n".join(lines)
            .replace("torch.nn.functional.", "F.")
            .replace("torch._C._nn.linear(", "F.linear(")
            .replace("torch._C._nn.gelu(", "F.gelu(")
        )
        text = re.sub(r"y\d+ = torch\._C\._set_grad_enabled", "torch.set_grad_enabled", text)
        if self.style.simulated:
            text = re.sub(r"""device\(type='cpu'\)|(?<=device=)'cpu'""", "'cuda'", text)
        used = set(re.findall(r"(?<![\w.'\"])\w+(?![\w=])", text))
        imports = [line for name, line in _IMPORTS.items() if name in used]
        imports += [f"import {name}" for name in dict.fromkeys(re.findall(r"(?m)^torch\._\w+\.config", text))]
        return "\n".join(["import torch", *imports, "", "", text, ""])

    def asserting(self, nodes: list[Node], script: str) -> list[str]:
        """Forms of the script that fail by themselves on a wrong value, the most convincing first."""
        if self.style.kind not in ("mismatch", "signal", "missing_error"):
            return [script]
        head = script.rstrip("\n").rpartition("\n")[0]
        eager, compiled = self._call(nodes, "f"), self._call(nodes, self._compiled)
        if self.style.kind == "missing_error":
            lines = [
                "raises = unittest.TestCase().assertRaises",
                f"raises(Exception, lambda: {eager})  # passes",
                f"raises(Exception, lambda: {compiled})  # fails",
            ]
            return ["\n".join(["import unittest", head, *lines, ""])]
        plain = f"{head}\neager = {eager}\ncompiled = {compiled}\n"
        plain += "torch.testing.assert_close(compiled, eager, equal_nan=True)\n"
        sketches = [self.values[name] for name in self.inputs(nodes)]
        dtypes = [each.dtype for each in sketches if isinstance(each, TensorSketch)]
        tolerances = [_TOLERANCES[dtype] for dtype in dtypes if dtype in _TOLERANCES]
        if not tolerances:
            return [plain]
        tolerance = max(*tolerances, *(_TOLERANCES[dtype] for dtype in self.captured.autocast.values()), 0)
        lines = [
            f"float64 = {self._call(nodes, 'f', widened=True)}",
            f"eager = {eager}",
            f"compiled = {compiled}",
            f"close = dict(rtol={tolerance}, atol={tolerance}, check_dtype=False, equal_nan=True)",
            "torch.testing.assert_close(eager, float64, **close)  # passes",
            "torch.testing.assert_close(compiled, float64, **close)  # fails",
        ]
        return ["\n".join([head, *lines, ""]), plain]

    def _names(self, nodes: list[Node]) -> dict[str, str]:
        inputs = self.inputs(nodes)
        names = {name: f"x{n}" if len(inputs) > 1 else "x" for n, name in enumerate(inputs)}
        return names | {name: f"y{n}" for n, name in enumerate(node.name for node in nodes if node.name)}

    def _outputs(self, nodes: list[Node]) -> list[str]:
        read = {name for node in nodes for name in node.reads}
        results = (node.name for node in nodes if node.name and (node.name not in read or node.name in self.outputs))
        wanted = dict.fromkeys([*results, *(node.assigns_to for node in nodes)])
        return [name for name in wanted if isinstance(self.values.get(name), TensorSketch | list)] or self.inputs(nodes)

    def _differentiable(self, nodes: list[Node]) -> list[str]:
        return [name for name in self.inputs(nodes) if getattr(self.values[name], "requires_grad", False)]

    @property
    def _compiled(self) -> str:
        options = self.style.options | ({"dynamic": True} if self.captured.dynamic else {})
        options = {name: value for name, value in options.items() if value != _DEFAULT_OPTIONS.get(name)}
        return f"torch.compile({', '.join(['f', *(f'{name}={value!r}' for name, value in options.items())])})"

    def _call(self, nodes: list[Node], function: str, widened: bool = False) -> str:
        names, outputs = self._names(nodes), self._outputs(nodes)
        # One call must not change the inputs of the next, nor return the same tensor as it.
        writes = any(not node.name or _IN_PLACE.search(node.code) for node in nodes)
        arguments = []
        for name in self.inputs(nodes):
            dtype = getattr(self.values[name], "dtype", "")
            if widened and dtype in _TOLERANCES:
                arguments.append(f"{names[name]}.double()")
            elif name in self.style.parameters:
                # A copy would keep the gradient from reaching the input.
                is_leaf = name in self._differentiable(nodes) and self.captured.grad_enabled
                arguments.append(names[name] if is_leaf else f"torch.nn.Parameter({names[name]}.clone(), False)")
            else:
                arguments.append(f"{names[name]}.clone()" if writes and dtype else names[name])
        call = f"{function}({', '.join(arguments)})"
        if not (self.style.backward and (differentiable := self._differentiable(nodes))):
            return call
        add_up = ".sin().sum()" if self.style.kind == "mismatch" else ".sum()"  # a plain sum hides some wrong gradients
        total = f"sum(y{add_up} for y in torch.utils._pytree.tree_leaves({call}) if y.requires_grad)"
        if len(outputs) == 1 and isinstance(self.values[outputs[0]], TensorSketch):
            total = call + add_up
        unused = ", allow_unused=True" if len(differentiable) > 1 else ""
        return f"torch.autograd.grad({total}, [{', '.join(names[name] for name in differentiable)}]{unused})"

    def _input(self, name: str) -> str:
        style, value, grad_enabled = self.style, self.values[name], self.captured.grad_enabled
        needs_gradient = getattr(value, "requires_grad", False) and grad_enabled
        if name in style.files:
            text = f"torch.load({style.files[name]!r})" + (".cuda()" if style.simulated else "")
            text, mark = text + (".requires_grad_()" if needs_gradient else ""), ""
        else:
            invented = made_up(value, style.likeness, False, style.simulated, grad_enabled, style.odd)
            text = made_up(value, style.likeness, name in style.real, style.simulated, grad_enabled, style.odd)
            mark = "" if text == invented else f"  {REAL}"
        if needs_gradient and name in style.parameters:
            text = f"torch.nn.Parameter({text.removesuffix('.requires_grad_()')})"
        return text + mark


def drawing_again(script: str) -> str:
    """A graph's script that calls it with several draws of its inputs. Large ones are drawn once, as they take long."""
    head, _, tail = script.partition(f"\n{_SEED}\n")
    lines = tail.splitlines()
    sizes = [line for line in lines if "(" not in line]  # a search finds them only outside the loop
    body = [line for line in lines if "(" in line]
    body.append(f"if sum(x.numel() for x in globals().values() if torch.is_tensor(x)) > {_FEW_ELEMENTS}: break")
    loop = f"for _ in map(torch.manual_seed, range({_DRAWS})):"
    return "\n".join([head, *sizes, loop, *(f"    {line}" for line in body), ""])


def _rename(code: str, names: dict[str, str]) -> str:
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree)


def shrink_graph(graph: EditableGraph, first_that_fails: FirstThatFails) -> tuple[EditableGraph, list[Node]]:
    """The fewest operators, and then the fewest settings, parameters and inputs with real values."""
    nodes = shrink(graph.nodes, lambda parts: first_that_fails([graph.script(part) if part else "" for part in parts]))

    def fewest(names: Iterable[str], styled: Callable[[list[str]], Style]) -> EditableGraph:
        def only(kept: list[str]) -> EditableGraph:
            return EditableGraph(graph.captured, styled(kept))

        return only(
            shrink(list(names), lambda choices: first_that_fails([only(each).script(nodes) for each in choices]))
        )

    graph = fewest(graph.style.settings, lambda lines: replace(graph.style, settings=tuple(lines)))
    if graph.captured.autocast:
        plain = EditableGraph(replace(graph.captured, autocast={}), graph.style)
        graph = graph if first_that_fails([plain.script(nodes)]) is None else plain
    parameters = (name for name in graph.inputs(nodes) if name in graph.style.parameters)
    graph = fewest(parameters, lambda names: replace(graph.style, parameters=frozenset(names)))
    real = (name for name in graph.inputs(nodes) if name in graph.style.real)
    return fewest(real, lambda names: replace(graph.style, real=frozenset(names))), nodes


def parameters_of(captured: CapturedGraph) -> frozenset[str]:
    return frozenset(name for name, each in captured.values.items() if getattr(each, "is_parameter", False))


def with_each_kind_of_input(captured: CapturedGraph, style: Style) -> list[EditableGraph]:
    """From inputs that say nothing of the user's data to those that say the most."""
    alike = EditableGraph(captured, replace(style, likeness="alike"))
    odd = with_odd_values(captured, style)
    return [EditableGraph(captured, style), alike, *odd, *map(with_real_values, [alike, *odd])]


def plainest_first(graphs: Iterable[tuple[CapturedGraph, Style]]) -> list[EditableGraph]:
    """Each graph with each kind of input. No real value comes before the last made-up one."""
    kinds = [with_each_kind_of_input(captured, style) for captured, style in graphs]
    in_turn = [each for same_kind in itertools.zip_longest(*kinds) for each in same_kind if each]
    return sorted(in_turn, key=lambda each: bool(each.style.real))


def with_odd_values(captured: CapturedGraph, style: Style) -> list[EditableGraph]:
    """Each kind alone, because a NaN hides what an infinity beside it would show, and then all of them."""
    whole = EditableGraph(captured, style)
    sketches = [captured.values[name] for name in whole.inputs(whole.nodes)]
    kinds = tuple(dict.fromkeys(kind for each in sketches if isinstance(each, TensorSketch) for kind in each.odd))
    mixes = dict.fromkeys([*((kind,) for kind in kinds), tuple(kind for kind in kinds if kind != "nan"), kinds])
    return [EditableGraph(captured, replace(style, likeness="alike", odd=mix)) for mix in mixes if mix]


def with_real_values(graph: EditableGraph) -> EditableGraph:
    return EditableGraph(graph.captured, replace(graph.style, real=frozenset(graph.values)))
