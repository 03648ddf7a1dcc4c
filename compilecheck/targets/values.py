"""Reads parameter values and ranges as they are typed on the command line."""

import ast
import contextlib
import decimal
import re
from dataclasses import dataclass

from compilecheck.authoring import Value
from compilecheck.errors import UsageError

_RANGE = re.compile(r"(?:([^=:]+)=)?([^=:]+):([^=:]+)")
_LARGEST = 10**18
_WORDS: dict[str, Value] = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Dim:
    """What `--dim` asked for. Either part may be left to the target."""

    name: str | None = None
    bounds: tuple[int, int] | None = None


def parse_dim(text: str) -> Dim:
    text = text.strip()
    if not text or text.isidentifier():
        return Dim(text or None)
    found = _RANGE.fullmatch(text)
    low, high = (_whole(found[2]), _whole(found[3])) if found else (None, None)
    if not found or low is None or high is None:
        raise UsageError(f"Cannot read the range '{text}'. Write LO:HI or NAME=LO:HI, such as dim=1:65536.")
    if low > high:
        raise UsageError(f"The range {low}:{high} is reversed. Did you mean {high}:{low}?")
    return Dim(found[1] and found[1].strip(), (low, high))


def parse_assignments(texts: list[str]) -> dict[str, list[str]]:
    """`-p NAME=V1,V2`. The values stay text until the parameter's type is known."""
    found: dict[str, list[str]] = {}
    for text in texts:
        name, equals, values = text.partition("=")
        parts = [part.strip() for part in values.split(",")]
        if not (equals and name.strip() and all(parts)):
            raise UsageError(f"Cannot read '-p {text}'. Write -p NAME=VALUE or -p NAME=V1,V2.")
        found.setdefault(name.strip(), []).extend(parts)
    return found


def convert(name: str, value: Value, examples: list[Value]) -> Value:
    """Give `value` the type that the parameter's own values have."""
    kinds = {type(example) for example in examples} - {type(None)}
    typed = value
    if kinds == {int} and isinstance(value, str | float) and (whole := _whole(str(value))) is not None:
        return whole
    if isinstance(value, str) and value not in examples and (kinds != {str} or None in examples):
        value = _WORDS.get(value.lower(), _number(value))
    if kinds == {float} and type(value) is int:
        return float(value)
    if len(kinds) == 1 and type(value) not in kinds and not (value is None and None in examples):
        wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kinds.pop()]
        hint = " To search a range, use bisect --dim." if ":" in str(value) else ""
        raise UsageError(f"The parameter '{name}' takes {wanted}, not '{typed}'.{hint}")
    return value


def _whole(text: str) -> int | None:
    """A whole number as people write one: 8192, 8_192, 1e4 or 2**13. `1.000` may mean a thousand, so it is none."""
    text = text.strip()
    with contextlib.suppress(ArithmeticError, ValueError, SyntaxError):
        if len(text) <= 40 and "**" in text:
            value = constant(ast.parse(text, mode="eval").body)
            return value if type(value) is int and abs(value) < _LARGEST else None
        number = decimal.Decimal(text)
        if abs(number) < _LARGEST and number == int(number) and not re.search(r"\.\d{3}$", text):
            return int(number)
    return None


def _number(text: str) -> Value:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            pass
    return text


def constant(node: ast.AST) -> Value:
    """The value of a literal, or of arithmetic on whole numbers such as `2**13 + 1`; else None."""
    if isinstance(node, ast.Constant) and isinstance(node.value, bool | int | float | str):
        return node.value
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = constant(node.operand)
        return -inner if isinstance(inner, int | float) else None
    if isinstance(node, ast.BinOp):
        a, b = constant(node.left), constant(node.right)
        if type(a) is int and type(b) is int and abs(a) < 2**63:
            if isinstance(node.op, ast.Pow | ast.LShift) and 0 <= b < 64:
                return a**b if isinstance(node.op, ast.Pow) else a << b
            results: dict[type, Value] = {
                ast.Add: a + b,
                ast.Sub: a - b,
                ast.Mult: a * b,
                ast.FloorDiv: a // b if b else None,
            }
            return results.get(type(node.op))
    return None
