"""Finds where source code names CUDA, and rewrites it for a user who wants it on the CPU all the same."""

import ast
import re
from collections.abc import Sequence

# Equal to "cpu" wherever it is used, yet another object than the literal, so that a tensor sent to
# "cuda" can be told from one sent to "cpu".
STAND_IN = "".join(["c", "pu"])
STAND_IN_NAME = "_compilecheck_cuda"
_AS_NAMED = "_compilecheck_as_named"

_DEVICE = re.compile(r"cuda(:\d*)?")
_TOLD_CPU = re.compile(r"(?i)(device|accelerator)[ =]cpu( |$)")
_ANSWERS: dict[str, bool | int | None] = {
    "is_current_stream_capturing": False,
    **dict.fromkeys(("synchronize", "empty_cache", "set_device", "reset_peak_memory_stats")),
    **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
}


class Requests:
    made = False  # the running program has handed a CUDA device to torch


def as_named(value: object, loosely: bool) -> object:
    """A device's name as the program would see it on a GPU.

    Only the stand-in itself is sure to mean CUDA. `loosely` takes any "cpu" for it, as `x.device.type` needs.
    """
    return "cuda" if isinstance(value, str) and value == "cpu" and (loosely or value is STAND_IN) else value


def as_compared(value: object, with_cuda: bool) -> object:
    return as_named(value, with_cuda and Requests.made)


def told_cpu(args: Sequence[str]) -> bool:
    """Whether a command line chooses the CPU, as `--device cpu` and `trainer.accelerator=cpu` do."""
    return bool(_TOLD_CPU.search(" ".join(args))) and not any(is_device(arg.rpartition("=")[2]) for arg in args)


def is_device(value: object) -> bool:
    return isinstance(value, str) and bool(_DEVICE.fullmatch(value))


def _cuda_function(node: ast.AST) -> str | None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        owner = node.func.value
        if isinstance(owner, ast.Attribute) and owner.attr == "cuda" and ast.unparse(owner) == "torch.cuda":
            return node.func.attr
    return None


def _is_move(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "cuda"


def _is_named_device(node: ast.expr) -> bool:
    """`torch.device(...)`, or an attribute of that."""
    while isinstance(node, ast.Attribute):
        node = node.value
    return (
        isinstance(node, ast.Call)
        and getattr(node.func, "attr", "") == "device"
        and ast.unparse(node.func) == "torch.device"
    )


def uses_placing_library(tree: ast.AST) -> bool:
    """Whether the code leaves the device to a library, such as a trainer, which takes a GPU if there is one."""
    names = (getattr(node, field, None) or "" for node in ast.walk(tree) for field in ("attr", "id", "arg"))
    return any(
        name.endswith(("Trainer", "Accelerator", "Fabric", "current_accelerator", "device_map")) for name in names
    )


def names_cuda(tree: ast.AST) -> bool:
    """Whether the code can put a tensor on a GPU. Only asking where one is does not count."""
    sides = [
        side for node in ast.walk(tree) if isinstance(node, ast.Compare) for side in (node.left, *node.comparators)
    ]
    names = [side for side in sides if _literals(side) or _is_named_device(side)]
    asked = {id(part) for side in names for part in ast.walk(side)}
    return any(
        (isinstance(node, ast.Constant) and is_device(node.value) and id(node) not in asked)
        or _is_move(node)
        or _cuda_function(node) == "current_device"
        or getattr(node, "attr", "") == "get_active_torch_device"
        for node in ast.walk(tree)
    )


def _literals(node: ast.expr) -> list[str]:
    parts = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else [node]
    return [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]


class _Redirect(ast.NodeTransformer):
    def _stand_in(self, node: ast.AST) -> ast.expr:
        return ast.copy_location(ast.Name(STAND_IN_NAME, ast.Load()), node)

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return self._stand_in(node) if is_device(node.value) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """A test against a device's name keeps its literal, so that a program which chose the CPU can tell."""
        sides = [node.left, *node.comparators]
        names = [name for side in sides for name in _literals(side)]
        with_cuda = any(map(is_device, names))
        if len(sides) > 2 or not (with_cuda or "cpu" in names):
            return self.generic_visit(node)
        for index, side in enumerate(sides):
            if not _literals(side):
                call = ast.Call(ast.Name(_AS_NAMED, ast.Load()), [self.visit(side), ast.Constant(with_cuda)], [])
                sides[index] = ast.copy_location(call, side)
        node.left, *node.comparators = sides
        return node

    def visit_keyword(self, node: ast.keyword) -> ast.AST:
        return node if node.arg == "choices" else self.generic_visit(node)  # what may be typed on a command line

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        first = node.values[0] if node.values else None
        return self._stand_in(node) if isinstance(first, ast.Constant) and first.value == "cuda:" else node

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.AST:
        if isinstance(node.value, ast.Constant) and is_device(node.value.value):
            node.value.value = "cpu"
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "is_cuda":
            node.attr = "is_cpu"
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function = _cuda_function(node)
        if function == "current_device":
            return self._stand_in(node)
        if function in _ANSWERS:
            return ast.copy_location(ast.Constant(_ANSWERS[function]), node)
        self.generic_visit(node)
        if _is_move(node) and isinstance(node.func, ast.Attribute):
            node.func.attr, node.args, node.keywords = "to", [self._stand_in(node)], []
        elif ast.unparse(node.func) == "torch.device" and len(node.args) == 2:
            del node.args[1]  # CPUs have no index
        return node


def redirect(tree: ast.Module) -> ast.Module:
    tree = _Redirect().visit(tree)
    # A global of the module itself: Dynamo refuses a string among the builtins.
    start = (ast.get_docstring(tree) is not None) + sum(
        getattr(each, "module", "") == "__future__" for each in tree.body
    )
    names = f"STAND_IN as {STAND_IN_NAME}, as_compared as {_AS_NAMED}"
    tree.body[start:start] = ast.parse(f"from {__name__} import {names}").body
    return ast.fix_missing_locations(tree)
