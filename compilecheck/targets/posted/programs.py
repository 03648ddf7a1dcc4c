"""Makes programs of a report's blocks: it joins those that continue each other, and keeps alternatives apart."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from compilecheck.targets.posted import names
from compilecheck.targets.posted.blocks import Block

_COMPILES = re.compile(
    r"(?<!\bre)\.compile\b|\bcompile\(|dynamo\.(optimize|export|explain)|\bexport(_for_training)?\(|\baoti?_compile"
    r"|\bcompile_fx|\brun_repro\(|\bflex_attention\(|\btorch_compile\b"
)
_GENERATED = re.compile(r"AsyncCompile\(\)|^class (GraphModule|<lambda>)\(", re.MULTILINE)  # what torch's logs print
_ENTRY = re.compile(r"test|main$|repro")
_SETS_UP = re.compile(r"torch\.(manual_seed|set_\w+)\(|(torch|os\.environ|\w*config)\b[^=(]*= ")


@dataclass(frozen=True)
class Program:
    text: str
    added: list[str]  # lines that the report does not have
    left_out: list[str]  # lines of the report that are not valid Python


@dataclass(eq=False)
class _Draft:
    blocks: list[Block] = field(default_factory=list)
    is_used: bool = False  # a later one holds all of it

    @property
    def statements(self) -> list[ast.stmt]:
        return [statement for block in self.blocks for statement in block.tree.body]

    @property
    def compiles(self) -> bool:
        return _compiles(self.statements)

    @property
    def own_names(self) -> set[str]:
        return names.defined(each for each in self.statements if not _is_import(each))


def programs(blocks: Iterable[Block]) -> list[Program]:
    """Those that compile something and lack nothing. Only if there are none does a lesser one count."""
    drafts: list[_Draft] = []
    seen: dict[str, Block] = {}  # a reply may quote a block
    for block in blocks:
        if not _GENERATED.search(block.text) and seen.setdefault(ast.dump(block.tree), block) is block:
            drafts.append(_with_what_it_needs(block, drafts))
    imports = [each for block in seen.values() for each in block.tree.body if _is_import(each)]
    ranked: dict[tuple[bool, bool], list[Program]] = {}
    for draft in (_with_later_definitions(each, drafts) for each in drafts if not each.is_used):
        program = _completed(draft, imports)
        statements = ast.parse(program.text).body
        is_whole = not names.needed_at_once(statements) or "*" in names.defined(statements)
        if names.calls_at_once(statements) and (draft.compiles or (is_whole and _uses_torch(statements))):
            ranked.setdefault((draft.compiles, is_whole), []).append(program)
    return ranked[max(ranked)] if ranked else []


def _with_what_it_needs(block: Block, earlier: list[_Draft]) -> _Draft:
    statements, before = block.tree.body, []
    missing, changed = names.needed(statements), _functions(statements)
    for draft in reversed(earlier):
        if not (wanted := missing & draft.own_names) and not _only_sets_up(draft, missing):
            continue
        if draft.compiles and (_compiles(statements) or changed & draft.own_names):  # an alternative to it
            taken = [_definitions(draft, wanted)]
        else:
            taken = draft.blocks
        before.append((draft, taken))
        missing -= names.defined(statement for each in taken for statement in each.tree.body)
    joined = {id(each): each for _, taken in reversed(before) for each in taken}
    result = _Draft([*joined.values(), block])
    # A fragment that still lacks something must not spoil the program that it seems to go on from.
    lacking = names.needed_at_once(statements) & missing
    if all(map(names.usual_import, lacking)):
        for draft, taken in before:
            draft.is_used |= taken is draft.blocks
    elif not _compiles(statements):
        return _Draft([block])
    return result


def _only_sets_up(draft: _Draft, missing: set[str]) -> bool:
    """Whether it has nothing but imports and settings, for a block that lacks its imports."""
    is_setup = all(_is_import(each) or _SETS_UP.match(ast.unparse(each)) for each in draft.statements)
    return is_setup and bool(missing & names.defined(draft.statements))


def _definitions(draft: _Draft, wanted: set[str]) -> Block:
    """The statements that make these names, with its imports and settings, and without its own compiled calls."""
    kept: list[str] = []
    for block in reversed(draft.blocks):
        lines = block.text.split("\n")
        for statement in reversed(block.tree.body):
            is_wanted = wanted & names.defined([statement])
            if is_wanted or _is_import(statement) or _SETS_UP.match(ast.unparse(statement)):
                wanted = (wanted - is_wanted) | names.needed([statement])
                first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", [])))
                shares_line = statement.col_offset or ";" in lines[first - 1]
                kept.append(
                    ast.unparse(statement) if shares_line else "\n".join(lines[first - 1 : statement.end_lineno])
                )
    text = "\n".join(reversed(kept))
    return Block(text, ast.parse(text), [])


def _with_later_definitions(draft: _Draft, drafts: list[_Draft]) -> _Draft:
    """People also give the call first, and the model below it."""
    for later in drafts[drafts.index(draft) + 1 :] if draft.compiles else ():
        if not later.compiles and names.needed(draft.statements) & _functions(later.statements):
            draft = _Draft([*later.blocks, *(each for each in draft.blocks if each not in later.blocks)])
    return draft


def _completed(draft: _Draft, imports: list[ast.stmt]) -> Program:
    """With the imports that it lacks, and a call of its tests if nothing calls them."""
    last, first = _calls_of_entries(draft.statements), []
    statements = draft.statements + ast.parse("\n".join(last)).body
    for name in sorted(names.needed(statements), key=lambda name: (name != "torch", name)):
        posted = (ast.unparse(each) for each in imports if name in names.defined([each]))
        if line := names.usual_import(name) if name == "torch" else next(posted, None) or names.usual_import(name):
            first.append(line)
    first = list(dict.fromkeys(first))
    text = "\n".join([*first, *(block.text for block in draft.blocks), *last])
    future = re.compile(r"(?m)^from __future__ import [\w, ]+$\n?")  # Python wants it before all else
    text = "".join([*future.findall(text), future.sub("", text), "\n"])
    return Program(text, first + last, [line for block in draft.blocks for line in block.broken])


def _calls_of_entries(statements: list[ast.stmt]) -> list[str]:
    """PyTorch's developers often post a test method without its class."""
    mentioned = {node.id for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)}
    does_nothing, calls = not names.calls_at_once(statements), []
    for function in (each for each in statements if isinstance(each, ast.FunctionDef) and each.name not in mentioned):
        required = [each.arg for each in function.args.args[: len(function.args.args) - len(function.args.defaults)]]
        if required == ["self"] and function.name.startswith("test"):
            calls.append(f"{function.name}(unittest.TestCase())")
        elif not required and (_ENTRY.match(function.name) or (does_nothing and _compiles([function]))):
            calls.append(f"{function.name}()")
    return calls


def _functions(statements: list[ast.stmt]) -> set[str]:
    return {each.name for each in statements if isinstance(each, ast.FunctionDef | ast.ClassDef)}


def _compiles(statements: list[ast.stmt]) -> bool:
    return any(_COMPILES.search(ast.unparse(each)) for each in statements if not _is_import(each))


def _uses_torch(statements: list[ast.stmt]) -> bool:
    """For more than a setting. A library may compile for it."""
    work = [each for each in statements if not (_is_import(each) or _SETS_UP.match(ast.unparse(each)))]
    return names.calls_at_once(work) and any("torch" in ast.unparse(each) for each in statements)


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)
