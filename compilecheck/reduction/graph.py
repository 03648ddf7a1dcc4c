"""Writes any part of a captured graph as a script that needs only torch, and shrinks that part."""

import ast
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from compilecheck.protocol.probes import CapturedGraph, Sketch, TensorSketch
from compilecheck.search.shrink import shrink

FirstThatFails = Callable[[list[str]], int | None]
_IMPORTS = {"math": "import math", "operator": "import operator", "F": "import torch.nn.functional as F"}
_IMPORTS |= {
    name: f"from {module} import {name}" for module, name in (("math", "inf"), ("math", "nan"), ("torch", "device"))
}
_KNOWN = {"torch", "slice", "Ellipsis", "getattr", "int", "float", "bool", "abs", "min", "max", "complex", *_IMPORTS}


@dataclass(frozen=True)
class Style:
    """What a script must do besides running the graph."""

    options: dict[str, Any]
    backward: bool
    kind: str  # of the failure
    on_gpu: bool
    simulated: bool  # the graph was captured on CPU tensors that stand for CUDA ones
    literal_inputs: bool = False  # small inputs keep their own values


@dataclass(frozen=True)
class Node:
    name: str
    code: str
    reads: tuple[str, ...]


def _reads(node: ast.AST) -> tuple[str, ...]:
    names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load))
    return tuple(dict.fromkeys(names))


class Graph:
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
                if isinstance(statement.value, ast.Constant | ast.Name):  # frees a value, or renames an input
                    continue
                is_item = not isinstance(target, ast.Name)
                code = ast.unparse(statement if is_item else statement.value)
                reads = _reads(statement)
                # What a script cannot spell, such as a subgraph, is left out: its result becomes an input.
                if "higher_order" not in code and all(name in self.values or name in _KNOWN for name in reads):
                    self.nodes.append(Node("" if is_item else ast.unparse(target), code, reads))

    def script(self, nodes: list[Node]) -> str:
        made = {node.name for node in nodes}
        read = {name for node in nodes for name in node.reads}
        inputs = list(
            dict.fromkeys(name for node in nodes for name in node.reads if name in self.values and name not in made)
        )
        outputs = [
            name
            for name in (node.name for node in nodes)
            if name
            and (name not in read or name in self.outputs)
            and isinstance(self.values.get(name), TensorSketch | list)
        ] or inputs
        names = {name: f"x{n}" if len(inputs) > 1 else "x" for n, name in enumerate(inputs)}
        names |= {name: f"y{n}" for n, name in enumerate(node.name for node in nodes if node.name)}
        body = [
            f"    {names[node.name]} = {_rename(node.code, names)}" if node.name else f"    {_rename(node.code, names)}"
            for node in nodes
        ]
        arguments = ", ".join(names[name] for name in inputs)
        lines = [f"def f({arguments}):", *body, f"    return {', '.join(names[name] for name in outputs)}", "", ""]
        lines.append("torch.manual_seed(0)")
        lines += [f"{names[name]} = {self._made_up(self.values[name])}" for name in inputs]
        single = len(outputs) == 1 and isinstance(self.values[outputs[0]], TensorSketch)
        differentiable = [names[name] for name in inputs if getattr(self.values[name], "requires_grad", False)]
        text = "\n".join(lines + self._driver(arguments, differentiable, single))
        text = (
            text.replace("torch.nn.functional.", "F.")
            .replace("torch._C._nn.linear(", "F.linear(")
            .replace("torch._C._nn.gelu(", "F.gelu(")
        )
        if self.style.simulated:
            text = re.sub(r"""device\(type='cpu'\)|(?<=device=)'cpu'""", "'cuda'", text)
        used = set(re.findall(r"(?<![\w.'\"])\w+(?![\w=])", text))
        return "\n".join(["import torch", *(line for name, line in _IMPORTS.items() if name in used), "", "", text, ""])

    def _driver(self, arguments: str, differentiable: list[str], single: bool) -> list[str]:
        style = self.style
        options = style.options | ({"dynamic": True} if self.captured.dynamic else {})
        compiled = f"torch.compile({', '.join(['f', *(f'{name}={value!r}' for name, value in options.items())])})"
        lines = [] if self.captured.grad_enabled else ["torch.set_grad_enabled(False)"]
        for device, dtype in self.captured.autocast.items():
            lines.append(f"torch.autocast({'cuda' if style.on_gpu else device!r}, {dtype}).__enter__()")
        call = f"{{0}}({arguments})"
        if style.backward and differentiable:
            leaves = "torch.utils._pytree.tree_leaves"
            total = f"{call}.sum()" if single else f"sum(y.sum() for y in {leaves}({call}) if y.requires_grad)"
            if style.kind == "mismatch":  # a plain sum hides some wrong gradients
                total = total.replace(".sum()", ".sin().sum()", 1)
            call = f"torch.autograd.grad({total}, [{', '.join(differentiable)}], allow_unused=True)"
        if style.kind in ("mismatch", "signal"):
            return [
                *lines,
                f"expected = {call.format('f')}",
                f"torch.testing.assert_close({call.format(compiled)}, expected)",
            ]
        if style.kind == "missing_error":
            return [*lines, f"{call.format(compiled)}  # runs", f"{call.format('f')}  # raises"]
        return [*lines, call.format(compiled)]

    def _made_up(self, value: Sketch) -> str:
        """An expression for a value like the captured one."""
        if isinstance(value, list):
            return f"[{', '.join(map(self._made_up, value))}]"
        if isinstance(value, str):
            return value
        shape, dtype = list(value.shape), value.dtype
        # Memory order matters to the compiler: make the tensor in that order, then permute it back.
        order = sorted(range(len(shape)), key=lambda axis: -value.strides[axis])
        if list(value.strides) == _dense_strides(shape) or 0 in value.strides or math.prod(shape) <= 1:
            order = list(range(len(shape)))
        keywords = "" if dtype == "torch.float32" else f", dtype={dtype}"
        keywords += ", device='cuda'" if value.on_gpu or self.style.simulated else ""
        size = f"({', '.join(str(shape[axis]) for axis in order)}{',' * (len(shape) == 1)})"
        low, high = value.low, value.high
        if self.style.literal_inputs and value.values and math.prod(shape):
            text, order = f"torch.tensor({value.values}{keywords})", sorted(order)
        elif "float" not in dtype and "complex" not in dtype:
            text = f"torch.randint({int(low)}, {min(int(high) + 1, 2**63 - 1)}, {size}{keywords})"
        elif self.style.literal_inputs and low == high:
            text = f"torch.full({size}, {low!r}{keywords})"
        elif self.style.literal_inputs:
            text = f"torch.empty({size}{keywords}).uniform_({low:.3g}, {high:.3g})"
        else:
            text = f"torch.{'rand' if low >= 0 and high > 0 else 'randn'}({size[1:-1].rstrip(',') or '()'}{keywords})"
        if order != sorted(order):
            text += f".permute({', '.join(str(order.index(axis)) for axis in range(len(order)))})"
        return f"{text}.requires_grad_()" if value.requires_grad and self.captured.grad_enabled else text


def _dense_strides(shape: list[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _rename(code: str, names: dict[str, str]) -> str:
    tree = ast.parse(code)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return ast.unparse(tree)


def shrink_graph(graph: Graph, first_that_fails: FirstThatFails) -> tuple[str, int]:
    """The smallest script, and how many operators it has."""
    nodes = shrink(graph.nodes, lambda parts: first_that_fails([graph.script(part) if part else "" for part in parts]))
    return graph.script(nodes), len(nodes)
