"""Turns any target into one plain script, with its neighbours, arguments and options written in."""

import ast
import itertools
from pathlib import PurePath

from compilecheck.report.model import Params
from compilecheck.settings import Settings
from compilecheck.targets.scenario import Scenario
from compilecheck.targets.target import SourceFile

_CASE = """
def run(fn, *inputs, backward=False, reference=None, **options):
    result = torch.compile(fn, **options)(*inputs)
    if backward:
        outputs = [y for y in torch.utils._pytree.tree_leaves(result) if y.requires_grad]
        torch.autograd.backward(outputs, [torch.randn_like(y) for y in outputs])
"""
_CHECKED = """
def checked_compile(fn=None, compile=torch.compile, **options):
    if fn is None:
        return lambda fn: checked_compile(fn, **options)

    def call(*args, **kwargs):
        copies = copy.deepcopy((fn, args, kwargs))
        expected, actual = copies[0](*copies[1], **copies[2]), compile(fn, **options)(*args, **kwargs)
        torch.testing.assert_close((actual, args), (expected, copies[1]), equal_nan=True)
        return actual

    return call
"""
_CHECKED_ERROR = """
def checked_compile(fn=None, compile=torch.compile, **options):
    if fn is None:
        return lambda fn: checked_compile(fn, **options)

    def call(*args, **kwargs):
        copies = copy.deepcopy((fn, args, kwargs))
        try:
            copies[0](*copies[1], **copies[2])
        except Exception:
            with unittest.TestCase().assertRaises(Exception):
                compile(fn, **options)(*args, **kwargs)
            raise SystemExit from None
        return compile(fn, **options)(*args, **kwargs)

    return call
"""


def script(target: SourceFile, params: Params, settings: Settings, on_gpu: bool) -> str:
    tree = ast.parse(target.text_at(params))
    tree.body = _with_neighbours(tree.body, dict(target.neighbours))
    head = ["import torch", f"torch.manual_seed({settings.seed})"]
    if target.args:
        head += ["import sys", f"sys.argv[1:] = {list(target.args)!r}"]
    if on_gpu and not target.names_cuda:
        head.append("torch.set_default_device('cuda')")
    if isinstance(target, Scenario):
        head.append(_CASE)
        tree = _Unscenario(target.function, params, "cuda" if on_gpu else "cpu").visit(tree)
    futures = [each for each in tree.body if isinstance(each, ast.ImportFrom) and each.module == "__future__"]
    rest = [each for each in tree.body if each not in futures and ast.unparse(each) != "import torch"]
    imports = list(itertools.takewhile(lambda each: isinstance(each, ast.Import | ast.ImportFrom), rest))
    first, *prelude = ast.parse("\n".join(head)).body
    tree.body = [*futures, first, *imports, *prelude, *rest[len(imports) :]]
    options = settings.overrides.given()
    compiling = ["torch.compile", "run"] if isinstance(target, Scenario) else ["torch.compile"]
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func) in compiling:
            if any(keyword.arg is None for keyword in node.keywords):
                continue
            node.keywords = [keyword for keyword in node.keywords if keyword.arg not in options]
            node.keywords += [ast.keyword(name, ast.Constant(value)) for name, value in options.items()]
        elif isinstance(node, ast.FunctionDef) and options:
            call = ast.parse(f"torch.compile(**{options!r})", mode="eval").body
            node.decorator_list = [
                call if ast.unparse(each) == "torch.compile" else each for each in node.decorator_list
            ]
    return ast.unparse(ast.fix_missing_locations(tree)) + "\n"


def _with_neighbours(body: list[ast.stmt], neighbours: dict[str, str]) -> list[ast.stmt]:
    """Put each local module's text in place of its import. They then share one namespace."""
    modules = {".".join(PurePath(path).with_suffix("").parts).removesuffix(".__init__"): path for path in neighbours}
    done: set[str] = set()

    def text_of(module: str) -> list[ast.stmt]:
        if module in done:
            return []
        done.add(module)
        own = ast.parse(neighbours[modules[module]]).body
        return inline([each for each in own if not (isinstance(each, ast.If) and "__name__" in ast.unparse(each.test))])

    def inline(statements: list[ast.stmt]) -> list[ast.stmt]:
        result: list[ast.stmt] = []
        for statement in statements:
            source = statement.module or "" if isinstance(statement, ast.ImportFrom) else None
            local = next((name for name in modules if source and f".{name}".endswith(f".{source}")), None)
            if isinstance(statement, ast.ImportFrom) and local and (local == source or statement.level):
                result += text_of(local)
                result += [ast.parse(f"{each.asname} = {each.name}").body[0] for each in statement.names if each.asname]
            elif isinstance(statement, ast.Import) and all(each.name in modules for each in statement.names):
                for each in statement.names:
                    result += (
                        text_of(each.name)
                        + ast.parse(f"import __main__ as {each.asname or each.name.partition('.')[0]}").body
                    )
            else:
                result.append(statement)
        return result

    return inline(body)


class _Unscenario(ast.NodeTransformer):
    """The scenario's body becomes the end of the script, with its parameters as variables."""

    def __init__(self, name: str, params: Params, device: str) -> None:
        self.name, self.values = name, params | {"device": device}

    def visit_Module(self, node: ast.Module) -> ast.Module:
        body: list[ast.stmt] = []
        ending: list[ast.stmt] = []
        for statement in node.body:
            if isinstance(statement, ast.FunctionDef) and any(
                "scenario" in ast.unparse(each) for each in statement.decorator_list
            ):
                if statement.name == self.name:
                    ending = self._unfolded(statement)
            elif not (isinstance(statement, ast.Import | ast.ImportFrom) and "compilecheck" in ast.unparse(statement)):
                body.append(statement)
        node.body = body + ending
        self.generic_visit(node)
        return node

    def _unfolded(self, function: ast.FunctionDef) -> list[ast.stmt]:
        names = [argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)]
        values = ast.parse("\n".join(f"{name} = {self.values[name]!r}" for name in names)).body
        *steps, last = function.body
        if (
            isinstance(last, ast.Return)
            and last.value
            and sum(isinstance(n, ast.Return) for n in _own_nodes(function)) == 1
        ):
            return [*values, *steps, ast.Expr(last.value)]
        wrapper = ast.parse("def main(): pass\nmain()").body
        wrapper[0].body = function.body  # type: ignore[attr-defined]
        return [*values, *wrapper]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func).rpartition(".")[2] == "Case":
            node.func = ast.Name("run", ast.Load())
        return self.generic_visit(node)


def _own_nodes(node: ast.AST) -> list[ast.AST]:
    children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.FunctionDef | ast.ClassDef)]
    return [*children, *(each for child in children for each in _own_nodes(child))]


class _Checked(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        is_compile = ast.unparse(node) == "torch.compile"
        return ast.Name("checked_compile", ast.Load()) if is_compile else self.generic_visit(node)


def asserting(source: str) -> str:
    """The script with a check added to every compiled call, for one that shows a wrong value silently."""
    return _with_check(source, f"import copy\nimport torch\n{_CHECKED}")


def asserting_error(source: str) -> str:
    """The same, for one whose compiled call returns where eager raises."""
    return _with_check(source, f"import copy\nimport unittest\nimport torch\n{_CHECKED_ERROR}")


def _with_check(source: str, check: str) -> str:
    tree = _Checked().visit(ast.parse(source))
    start = sum(isinstance(each, ast.ImportFrom) and each.module == "__future__" for each in tree.body)
    rest = [each for each in tree.body[start:] if ast.unparse(each) != "import torch"]
    tree.body[start:] = ast.parse(check).body + rest
    return ast.unparse(tree) + "\n"
