"""Finds the blocks of Python in a post, and leaves out its prose, prompts, output, commands and diffs."""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from markdown_it import MarkdownIt

# People also label Python as "js" or "ruby" for the colours, so any other label leaves it to the content.
_NOT_PYTHON = {"sh", "bash", "zsh", "fish", "shell", "powershell", "ps1", "bat", "cmd", "dockerfile", "make"}
_NOT_PYTHON |= {"diff", "patch", "suggestion", "c", "cpp", "c++", "cuda", "llvm", "mlir", "json", "yaml", "yml", "toml"}
_QUOTE = re.compile(r"^ {0,3}(?:> ?(?!>> )|>>(?!>) ?)+")
_PROMPT = re.compile(r"\s*(?:>>>|In \[\d*\]:)(?: |$)")
_GOES_ON = re.compile(r"\s*\.\.\.:?(?: |$)")
_MAGIC = re.compile(r"\s*(?:!|%%?)[a-zA-Z]\w*(?: .*)?$")
_FRAME = re.compile(r'\s*File "|\S+\.py:\d+: in |You can suppress this exception')
_HUNK = re.compile(r"@@ -\d")
_HEREDOC = re.compile(r"""(?:\$ )?(?:python[\d.]*|cat)\b.*<< ?['"]?(\w+)""")
_BRANCH = re.compile(r"\s*(?:else|elif|except|finally)\b")
_OPENING = re.compile(r"\s*(?:(?:async )?def \w+ ?\(|class \w+ ?[(:]|(?:(?:for|if|while|with)\b.*|try *):\s*(?:#.*)?$)")
_BRANCHING = (ast.If, ast.Try, ast.For, ast.While)
_LIKE_CODE = re.compile(r"\s*(?:[\w.]+(?:, ?\w+)* = \S|[\w.]+\(.*\)$)")
_UNFINISHED = re.compile(r"was never closed|unterminated triple|unexpected EOF|expected 'except'")
_PRINTED = {"tensor", "array", "torch.Size", "device", "Parameter"}  # output that reads like a call
_LONGEST_STATEMENT = 300  # lines that are not indented below its first


@dataclass
class Block:
    text: str
    tree: ast.Module
    broken: list[str]  # lines in it that look like code, and are not valid Python


def blocks(post: str) -> Iterator[Block]:
    lines, end = post.split("\n"), 0
    for token in MarkdownIt("commonmark", {"html": False}).parse(post):
        if token.type != "fence" or not token.map:
            continue
        yield from _in_text(unquoted(lines[end : token.map[0]]))
        end, label = token.map[1], token.info.strip()
        if label.lower().partition(" ")[0] not in _NOT_PYTHON:
            first = [label] if re.match(r"(import|from|def|class) |@", label) else []  # typed on the fence's line
            yield from _in_fence([*first, *token.content.split("\n")])
    yield from _in_text(unquoted(lines[end:]))


def unquoted(lines: list[str]) -> list[str]:
    return [line if _PROMPT.match(line) else _QUOTE.sub("", line) for line in lines]


def parsed(text: str) -> ast.Module | SyntaxError:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # prose is full of invalid escapes and odd numbers
            return ast.parse(text)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))


def _in_fence(lines: list[str]) -> Iterator[Block]:
    """The pieces of code in one fence belong together, whatever output lies between them."""
    if any(map(_PROMPT.match, lines)):
        lines = _without_prompts(lines, keep_others=False)
    text = textwrap.dedent("\n".join(line for line in lines if not _MAGIC.match(line))).strip("\n")
    if isinstance(tree := parsed(text), ast.Module) and not any(map(_is_printed, tree.body)):
        if any(map(_is_code, tree.body)):
            yield Block(text, tree, [])
    elif pieces := list(_in_text(text.split("\n"))):
        yield from _block([piece.text for piece in pieces], [line for piece in pieces for line in piece.broken])


def _without_prompts(lines: list[str], keep_others: bool) -> list[str]:
    """In a session, what has no prompt is output, unless it is the indented rest of a statement."""
    kept, in_statement, in_session = [], False, False
    for line in lines:
        if prompt := _PROMPT.match(line) or (in_statement and _GOES_ON.match(line)):
            kept.append(line[prompt.end() :])
            in_statement = in_session = True
        elif in_statement and line[:1].isspace() and _wants_more(kept):
            kept.append(line)
        else:
            in_statement, in_session = False, in_session and bool(line.strip())
            if keep_others and not in_session:
                kept.append(line)
    return kept


def _wants_more(lines: list[str]) -> bool:
    return lines[-1][:1].isspace() or lines[-1].rstrip().endswith((":", ",", "(", "[", "{", "\\"))


def _in_text(lines: list[str]) -> Iterator[Block]:
    """Each run of statements with the same indentation is a block."""
    lines = _without_prompts(lines, keep_others=True)
    run: list[str] = []
    broken: list[str] = []
    position = depth = 0
    while position < len(lines):
        line = lines[position]
        if not line.strip() or line.lstrip().startswith("#") or _MAGIC.match(line):
            if run and not line.lstrip().startswith(("##", "!", "%")):  # the first would be a heading
                run.append(line.strip())
            position += 1
            continue
        end, statement = _statement(lines, position)
        if statement is None and (_OPENING.match(line) or (run and _LIKE_CODE.match(line))):
            broken.append(line.strip())
        elif statement is None or (run and _indent(line) != depth):
            yield from _block(run, broken)
            run, broken = [], []
        if statement is not None:
            run.append(statement)
            depth = _indent(line)
        position = end
    yield from _block(run, broken)


def _block(pieces: list[str], broken: list[str]) -> Iterator[Block]:
    text = "\n".join(pieces).strip("\n")
    if isinstance(tree := parsed(text), ast.Module) and any(map(_is_code, tree.body)):
        yield Block(text, tree, broken)


def _statement(lines: list[str], start: int) -> tuple[int, str | None]:
    """Where the statement that starts on this line ends, and its text. None if there is no such statement."""
    line, depth = lines[start], _indent(lines[start])
    if _FRAME.match(line):  # the source that a traceback quotes
        return _end_of_indented(lines, start, depth), None
    if _HUNK.match(line):
        return next((n for n in range(start + 1, len(lines)) if lines[n][:1] not in "+- @"), len(lines)), None
    if heredoc := _HEREDOC.match(line):  # a shell's command, with its input
        return next((n for n in range(start, len(lines)) if lines[n].strip() == heredoc[1]), start) + 1, None
    end = start + 1
    for _ in range(_LONGEST_STATEMENT):
        if _OPENING.match(line) or line.lstrip().startswith("@") or end > start + 1 or _wants_more([line.strip()]):
            end = _end_of_indented(lines, end - 1, depth)
        text = "\n".join(each[depth:] if _indent(each) >= depth else each for each in lines[start:end])
        tree = parsed(text)
        following = next((lines[n] for n in range(end, len(lines)) if not _is_empty(lines[n])), "")
        if isinstance(tree, ast.Module):
            may_branch = any(isinstance(each, _BRANCHING) for each in tree.body)
            if not (may_branch and _BRANCH.match(following) and _indent(following) == depth):
                is_code = bool(tree.body) and (_is_code(tree.body[0]) or text.startswith(('"""', "'''")))
                return end, text if is_code else None
        elif not following or not (_UNFINISHED.search(tree.msg) or _only_decorates(text)):
            break
        end += 1
    has_body = _OPENING.match(line) or line.rstrip().endswith(("(", "[", "{"))
    return _end_of_indented(lines, start, depth) if has_body else start + 1, None


def _end_of_indented(lines: list[str], last: int, depth: int) -> int:
    for position in range(last + 1, len(lines)):
        if _is_empty(lines[position]):
            continue
        if _indent(lines[position]) <= depth or _FRAME.match(lines[position]):
            break
        last = position
    return last + 1


def _only_decorates(text: str) -> bool:
    """Or opens a block, as a header does that ends on a line of its own."""
    return any(isinstance(parsed(text + ending), ast.Module) for ending in ("\ndef f(): pass", " pass"))


def _is_empty(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_printed(statement: ast.stmt) -> bool:
    call = statement.value if isinstance(statement, ast.Expr | ast.AnnAssign) else None
    if isinstance(statement, ast.AnnAssign) and call is None:  # as "RuntimeError: failed" is
        return True
    return isinstance(call, ast.Call) and ast.unparse(call.func) in _PRINTED


def _is_code(statement: ast.stmt) -> bool:
    """A heading, a name in brackets and "OS: Linux" are valid Python too, and do nothing."""
    if _is_printed(statement):
        return False
    if not isinstance(statement, ast.Expr):
        return True
    value = statement.value
    if isinstance(value, ast.Call) and isinstance(value.func, ast.Name):  # not "Example (minimal)"
        first = value.args[0].col_offset if value.args else 0
        return not (value.func.id[0].isupper() and first > (value.func.end_col_offset or 0) + 1)
    return any(isinstance(node, ast.Call) for node in ast.walk(value))
