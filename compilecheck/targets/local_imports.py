"""Reads a Python file, and the modules beside it that it imports."""

import ast
import codecs
import contextlib
import importlib.util
import io
import itertools
import tokenize
from pathlib import Path

from compilecheck.errors import UsageError

SOURCE_BYTES = 8 << 20
_MOST_TOKENS = 300_000  # Python's parser takes up to a kilobyte for each. A long text or comment is one token.
_MOST_NEIGHBOURS = 500


def read_source(path: Path) -> str:
    try:
        if path.stat().st_size > SOURCE_BYTES:
            raise UsageError(f"{path} is larger than {SOURCE_BYTES >> 20} MiB. For a log, use classify.")
        data = path.read_bytes()
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UsageError(f"{path} is UTF-16, which Python cannot run. Save it as UTF-8.")
        text = importlib.util.decode_source(data)
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    if has_too_much_code(text):
        raise UsageError(
            f"{path} has too much code to be searched for parameters. Run it as a command: compilecheck check -- "
            f"python {path}. For a log, use classify."
        )
    return text


def has_too_much_code(text: str) -> bool:
    if len(text) > _MOST_TOKENS:
        with contextlib.suppress(tokenize.TokenError, SyntaxError):  # the parser will say what is wrong
            return any(itertools.islice(tokenize.generate_tokens(io.StringIO(text).readline), _MOST_TOKENS, None))
    return False


def neighbours(tree: ast.Module, path: Path) -> dict[str, str]:
    """The modules in the target's own folder that it imports, directly or not."""
    root = path.parent
    found: dict[str, str] = {}
    pending = [(tree, root)]
    while pending and len(found) < _MOST_NEIGHBOURS:
        for file in _imported_files(*pending.pop(), root):
            name = str(file.relative_to(root))
            if file != path and name not in found:
                try:
                    text = read_source(file)
                    pending.append((ast.parse(text), file.parent))
                    found[name] = text
                except (UsageError, SyntaxError, ValueError):
                    continue  # the import itself will say what is wrong
    return found


def _imported_files(tree: ast.Module, folder: Path, root: Path) -> list[Path]:
    files = []
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            place = folder if level else root
            for _ in range(level - 1):  # each further dot of a relative import
                place = place.parent
            for part in filter(None, f"{module}.{alias.name}".split(".")):
                place /= part
                files += [place / "__init__.py", place.with_name(f"{part}.py")]
                if not place.is_dir():
                    break
    return [
        file
        for file in files
        if file.is_relative_to(root) and file.is_file() and "compilecheck" not in file.relative_to(root).parts
    ]
