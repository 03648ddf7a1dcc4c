"""Which names a piece of Python defines, which it takes from elsewhere, and the imports that people leave out."""

import ast
import builtins
from collections.abc import Iterable, Iterator

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ALWAYS_THERE = {*dir(builtins), "__file__", "__class__"}

_IMPORTS = {name: f"import {name}" for name in ("torch", "triton", "numpy", "torchvision", "transformers", "pytest")}
_IMPORTS |= {
    "nn": "import torch.nn as nn",
    "F": "import torch.nn.functional as F",
    "optim": "import torch.optim as optim",
    "dist": "import torch.distributed as dist",
    "dynamo": "import torch._dynamo as dynamo",
    "np": "import numpy as np",
    "tl": "import triton.language as tl",
}
_IMPORTS |= {
    name: f"from {module} import {name}"
    for module, names in {
        "torch": "Tensor",
        "torch.export": "Dim export",
        "torch.nn.attention.flex_attention": "flex_attention create_block_mask",
        "torch.utils.checkpoint": "checkpoint",
        "torch.utils.data": "DataLoader",
        "typing": "Any Callable Dict List NamedTuple Optional Sequence Tuple Union",
        "dataclasses": "dataclass",
        "functools": "partial",
        "copy": "deepcopy",
        "collections": "OrderedDict defaultdict namedtuple",
    }.items()
    for name in names.split()
}
# Not all of the standard library: `code`, `token` and `test` are more often variables that somebody forgot.
_MODULES = "collections contextlib copy dataclasses functools gc itertools json logging math operator os random re sys"
_IMPORTS |= {name: f"import {name}" for name in f"{_MODULES} time traceback typing unittest warnings".split()}


def usual_import(name: str) -> str | None:
    return _IMPORTS.get(name)


def _in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and their parts, down to where another scope begins."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if isinstance(node, _SCOPES):
            pending += [*getattr(node, "decorator_list", []), *getattr(node, "bases", [])]
        elif not isinstance(node, _COMPREHENSIONS):
            pending += ast.iter_child_nodes(node)


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    found = set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.alias):
            found.add(node.asname or node.name.partition(".")[0])
        elif isinstance(name := getattr(node, "arg" if isinstance(node, ast.arg) else "name", None), str):
            found.add(name)
    return found


def _read(nodes: Iterable[ast.AST]) -> set[str]:
    nodes = list(nodes)
    added_to = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    names = (node for node in nodes if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Load) or node in added_to} - _ALWAYS_THERE


def defined(statements: Iterable[ast.stmt]) -> set[str]:
    """With "*" for an import of everything."""
    return _bound(_in_scope(statements))


def needed_at_once(statements: Iterable[ast.stmt]) -> set[str]:
    """The names that are read outside any function before they are defined."""
    needed: set[str] = set()
    known: set[str] = set()
    for statement in statements:
        own = defined([statement])
        is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign)
        needed |= _read(_in_scope([statement])) - known - (set() if is_simple else own)
        known |= own
    return needed


def needed(statements: list[ast.stmt]) -> set[str]:
    """Those too that its functions read."""
    scopes = [node for node in _in_scope(statements) if isinstance(node, _SCOPES + _COMPREHENSIONS)]
    inside = {name for scope in scopes for name in _read(ast.walk(scope)) - _bound(ast.walk(scope))}
    return needed_at_once(statements) | (inside - defined(statements))


def calls_at_once(statements: Iterable[ast.stmt]) -> bool:
    """Whether running them calls anything but a decorator."""
    plain = (each for each in statements if not isinstance(each, _SCOPES))
    return any(isinstance(node, (ast.Call, *_COMPREHENSIONS)) for node in _in_scope(plain))
