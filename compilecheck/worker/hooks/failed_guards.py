"""Finds the guard that sends a function back to the compiler, and what its value was and is."""

import ast
import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from compilecheck.protocol.tracing import FailedGuard, Outlook

_LONGEST = 200
# torch's C++ guards describe a failure in these forms. All its other guards are Python expressions.
_TENSOR = re.compile(
    r"tensor '(?P<source>.+)' (?P<what>[\w ]+) mismatch(?: at index (?P<index>\d+))?\. "
    r"expected (?:requires_grad=)?(?P<before>.+?)(?:, actual (?P<after>.+))?"
)
_PROPERTIES = {"size": "size", "stride": "stride", "rank": "ndim", "dispatch key set": "device"}
_NAMES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"___as_tensor\((.+)\)\.item\(\)", r"\1"),
        (r"\bG\['__import_(\w+)'\]", lambda found: found[1].replace("_dot_", ".")),
        (r"\b[LG]\['(\w+)'\]", r"\1"),
        (r"\._(?:modules|parameters|buffers)\['(\d+)'\]", r"[\1]"),
        (r"\.(?:_modules|_parameters|_buffers|__dict__)\['(\w+)'\]", r".\1"),
        (r"\.(size|stride)\(\)\[(\d+)\]", r".\1(\2)"),
        (r"\b___stack\d+\b", "<a value from before the graph break>"),
        (r"^___check_obj_id\((.+), \d+\).*", r"\1 is the same object"),
        (r"^___check_type_id\((.+), \d+\).*", r"\1 has the same type"),
        (r"___dict_contains\((.+?), (.+)\)", r"\1 in \2"),
    )
]


@dataclass(frozen=True)
class GuardFailure:
    guard: FailedGuard
    source: str | None = None  # torch's expression for the number, string or tensor that has another value now
    axis: int | None = None
    is_flag: bool = False  # it has two values only

    def renamed(self, names: str, new: str) -> "GuardFailure":
        pattern, subject = re.compile(rf"(?<![\w.']){names}\b"), self.guard.subject
        guard = replace(
            self.guard, text=pattern.sub(new, self.guard.text), subject=subject and pattern.sub(new, subject)
        )
        return replace(self, guard=guard)

    def outlook(self, guard_manager: Any) -> Outlook | None:
        """Read from the guards of the new code."""
        if self.source is None or self.is_flag:
            return None
        parts = [_without_comment(part) for guard in _guards(guard_manager.root) for part in guard.verbose_code_parts()]
        if self.axis is None:
            fixed = any(_is_fixed(part, _in_users_names(self.source)) for part in parts)
            return "each value" if fixed else "dynamic"
        for part in parts:
            if part.startswith(f"check_tensor({self.source},") and (sizes := re.search(r"size=(\[.*?\])", part)):
                known = ast.literal_eval(sizes[1])[self.axis : self.axis + 1]
                # Sizes of 0 and 1 always get code of their own.
                return "dynamic" if known == [None] else "each value" if known and known[0] > 1 else None
        return None


def _guards(manager: Any) -> Iterator[Any]:
    """torch's own list of them leaves out all that lies inside a dict, such as a model's submodules."""
    yield from manager.get_leaf_guards()
    yield from getattr(manager, "get_epilogue_lambda_guards", list)()
    in_dict = [each for pair in getattr(manager, "get_key_value_managers", dict)().values() for each in pair if each]
    for child in (*manager.get_child_managers(), *in_dict):
        yield from _guards(child)


def first_failure(guard_manager: Any, local_names: Mapping[str, Any], said: str) -> GuardFailure:
    """`said` is torch's own account, for a cause that is no guard, such as another backend."""
    scope = {**guard_manager.closure_vars, "L": local_names, "G": guard_manager.global_scope["G"]}
    info = guard_manager.check_verbose(local_names)
    parts = [] if info.result else [_without_comment(part) for part in info.verbose_code_parts]
    # The guards on symbolic sizes fail as one, so each has to be tried.
    failed = parts if len(parts) == 1 else [part for part in parts if _value(part, scope) is False]
    if not failed:
        return unexplained(said)
    if found := _TENSOR.fullmatch(failed[0]):
        return _of_tensor(found, scope)
    return _of_expression(failed[0], scope)


def unexplained(said: str) -> GuardFailure:
    return GuardFailure(FailedGuard(_short(_without_comment(re.sub(r"^[\d/!_]+: ", "", said)))))


def _of_tensor(found: re.Match[str], scope: dict[str, Any]) -> GuardFailure:
    source, what, index = found["source"], found["what"], found["index"]
    name = _PROPERTIES.get(what, what) + (f"({index})" if index else "")
    before, after = found["before"], found["after"]
    if what == "requires_grad":
        before, after = str(before == "1"), str(before != "1")
    if what == "dispatch key set":
        return GuardFailure(FailedGuard(f"{_in_users_names(source)} has the same device, autograd and autocast state"))
    subject = f"{_in_users_names(source)}.{name}"
    guard = FailedGuard(f"{subject} == {before}", subject, before, after)
    return GuardFailure(guard, source, int(index)) if what == "size" else GuardFailure(guard)


def _of_expression(code: str, scope: dict[str, Any]) -> GuardFailure:
    text = _short(_in_users_names(code))
    if sides := _equality(code):
        source, before = sides
        if isinstance(now := _value(source, scope), bool | int | float | str | tuple | list | None):
            after = None if now is None else _short(repr(now))
            guard = FailedGuard(text, _in_users_names(source), _short(repr(before)), after)
            return GuardFailure(guard, source, is_flag=isinstance(before, bool))
    return GuardFailure(FailedGuard(text))


def _equality(code: str) -> tuple[str, object] | None:
    """The two sides of a guard that compares something with a constant."""
    with contextlib.suppress(SyntaxError, ValueError):
        match ast.parse(code, mode="eval").body:
            case ast.Compare(left, [ast.Eq()], [right]):
                return ast.unparse(left), ast.literal_eval(right)
    return None


def _is_fixed(code: str, subject: str) -> bool:
    sides = _equality(code)
    return sides is not None and _in_users_names(sides[0]) == subject


def _value(code: str, scope: dict[str, Any]) -> object:
    """torch evaluates these same expressions whenever it explains a recompile."""
    with contextlib.suppress(Exception):
        return eval(code, dict(scope))
    return None


def _without_comment(part: str) -> str:
    return re.split(r"\s\s+# | # \S| \(HINT: |\n", part.strip(), maxsplit=1)[0].strip()


def _in_users_names(code: str) -> str:
    for pattern, replacement in _NAMES:
        code = pattern.sub(replacement, code)
    return code


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."
