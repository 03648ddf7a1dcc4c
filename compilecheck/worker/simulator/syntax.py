"""Turns a kernel's text into Python in which every construct goes through `Language`.

The stock interpreter leaves most of them to Python, and patches `triton.language` for the whole
process. Python's meaning is not always the compiler's, and the compiler is still needed beside us.
"""

import ast
import copy
import types
from typing import Any

LANGUAGE = "_simulator"
_TRANSLATED = "_compilecheck_translated"


def _through(method: str, node: ast.AST, *args: Any, keywords: Any = ()) -> ast.Call:
    function = ast.Attribute(ast.Name(LANGUAGE, ast.Load()), method, ast.Load())
    arguments = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in args]
    return ast.copy_location(ast.Call(function, arguments, list(keywords)), node)  # type: ignore[arg-type]


class _Translator(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        return _through("binary", node, type(node.op).__name__, self.visit(node.left), self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        sides = [self.visit(each) for each in (node.left, *node.comparators)]
        tests = [_through("binary", node, type(op).__name__, *pair) for op, *pair in zip(node.ops, sides, sides[1:])]
        return tests[0] if len(tests) == 1 else self._logical(node, True, tests)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        return _through("unary", node, type(node.op).__name__, self.visit(node.operand))

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        return self._logical(node, isinstance(node.op, ast.And), [self.visit(each) for each in node.values])

    def _logical(self, node: ast.AST, is_and: bool, values: list[Any]) -> ast.AST:
        nothing = ast.arguments([], [], None, [], [], None, [])
        return _through("logical", node, is_and, *(ast.Lambda(nothing, value) for value in values))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return node
        return _through("attribute", node, self.visit(node.value), node.attr)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if not isinstance(node.ctx, ast.Load):
            return node
        return _through("item", node, self.visit(node.value), self.visit(node.slice))

    def visit_Slice(self, node: ast.Slice) -> ast.AST:
        return _through("slice", node, *(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_List(self, node: ast.List) -> ast.AST:
        return ast.copy_location(ast.Tuple([self.visit(each) for each in node.elts], node.ctx), node)

    def visit_Call(self, node: ast.Call, method: str = "call") -> ast.AST:
        self.generic_visit(node)
        return _through(method, node, node.func, *node.args, keywords=node.keywords)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = _through("variable", node, self.visit(node.value))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        current = copy.copy(node.target)
        current.ctx = ast.Load()
        value = ast.copy_location(ast.BinOp(current, node.op, node.value), node)
        return self.visit(ast.copy_location(ast.Assign([node.target], value), node))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        method = "constant" if "constexpr" in ast.unparse(node.annotation) else "variable"
        value = _through(method, node, node.value and self.visit(node.value))
        return ast.copy_location(ast.Assign([node.target], value), node)

    def visit_If(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        self.generic_visit(node)
        node.test = _through("truth", node, node.test)
        return node

    visit_IfExp = visit_While = visit_If

    def visit_For(self, node: ast.For) -> ast.AST:
        node.body = [self.visit(each) for each in node.body]
        node.iter = self.visit_Call(node.iter, "loop") if isinstance(node.iter, ast.Call) else self.visit(node.iter)  # type: ignore[assignment]
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        check = _through("check", node, self.visit(node.test), self.visit(node.msg) if node.msg else "")
        return ast.copy_location(ast.Expr(check), node)


def translated(function: Any) -> Any:
    """A `@triton.jit` function as Python that takes the `Language` first, and keeps its file and lines."""
    if _TRANSLATED not in vars(function):
        definition = function.parse().body[0]
        definition.returns = None
        for parameter in (*definition.args.args, *definition.args.kwonlyargs):
            parameter.annotation = None
        definition.args.posonlyargs.insert(0, ast.arg(LANGUAGE))
        definition.body = [_Translator().visit(statement) for statement in definition.body]
        module = ast.fix_missing_locations(ast.Module([definition], []))
        decorators = len(function.raw_src) - len(function.src.splitlines())
        ast.increment_lineno(module, function.starting_line_number + decorators - 1)
        original = function.fn
        code = compile(module, original.__code__.co_filename, "exec", dont_inherit=True)
        body = [each for each in code.co_consts if isinstance(each, types.CodeType)][-1]
        made = types.FunctionType(body, function.get_capture_scope(), argdefs=original.__defaults__)
        made.__kwdefaults__ = original.__kwdefaults__
        vars(function)[_TRANSLATED] = made
    return vars(function)[_TRANSLATED]
