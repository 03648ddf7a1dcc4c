"""Which arguments a Triton kernel's source really stores through, to hold against torch's belief."""

import ast
import textwrap
from typing import Any

Origins = frozenset[str]  # the arguments that an address may derive from
_NONE: Origins = frozenset()


def unwrap(kernel: Any) -> Any:
    """The `@triton.jit` function under any autotuner or heuristics."""
    while not hasattr(kernel, "src"):
        kernel = kernel.fn
    return kernel


def stored_arguments(kernel: Any) -> list[str]:
    stored: set[str] = set()
    _Flow(kernel, {name: frozenset([name]) for name in kernel.arg_names}, stored)
    return [name for name in kernel.arg_names if name in stored]


def _merge(value: Any) -> Origins:
    return _NONE.union(*map(_merge, value)) if isinstance(value, list) else value


class _Flow:
    """Follows addresses through one function. Each part of a returned tuple is followed separately."""

    def __init__(self, function: Any, variables: dict[str, Any], stored: set[str]) -> None:
        self.scope, self.variables, self.stored = function.fn.__globals__, variables, stored
        self.returned: Any = _NONE
        tree = ast.parse(textwrap.dedent(function.src))
        statements = sorted((node for node in ast.walk(tree) if isinstance(node, ast.stmt)), key=lambda s: s.lineno)
        for statement in statements * 2:  # twice, for what a loop carries round
            self._execute(statement)

    def _execute(self, statement: ast.stmt) -> None:
        if isinstance(statement, ast.Assign):
            for target in statement.targets:
                self._bind(target, self._origins(statement.value))
        elif isinstance(statement, ast.AugAssign | ast.AnnAssign) and statement.value:
            self._bind(statement.target, self._origins(statement.value))
        elif isinstance(statement, ast.Return) and statement.value:
            self.returned = self._origins(statement.value)
        elif isinstance(statement, ast.Expr):
            self._origins(statement.value)

    def _bind(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple):
            matches = isinstance(value, list) and len(value) == len(target.elts)
            for part, origins in zip(target.elts, value if matches else [_merge(value)] * len(target.elts)):
                self._bind(part, origins)
        elif isinstance(target, ast.Name):
            self.variables[target.id] = _merge([self.variables.get(target.id, _NONE), value])

    def _origins(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name):
            return self.variables.get(node.id, _NONE)
        if isinstance(node, ast.Tuple):
            return [self._origins(part) for part in node.elts]
        if isinstance(node, ast.Call):
            name = ast.unparse(node.func).rpartition(".")[2]
            args = [self._origins(argument) for argument in node.args]
            keywords = {str(keyword.arg): self._origins(keyword.value) for keyword in node.keywords}
            if name == "store" or name.startswith("atomic_"):
                receiver = self._origins(node.func)  # a descriptor stores through itself
                self.stored |= receiver or _merge(args[0] if args else keywords.get("pointer", _NONE))
            if name in ("load", "store") or name.startswith("atomic_"):
                return _NONE  # data, not an address
            if hasattr(helper := self.scope.get(name), "src"):
                return _Flow(helper, dict(zip(helper.arg_names, args)) | keywords, self.stored).returned
        return _merge([self._origins(child) for child in ast.iter_child_nodes(node)])
