"""Puts a failure's location into words."""

import re
from collections.abc import Iterator

from compilecheck.render.document import Text
from compilecheck.report.model import Failure, Location

_NAMED = 5
_STAGES = {"aot_eager": "AOTAutograd", "aot_eager_decomp_partition": "the decompositions or the partitioner"}


def named(operator: str) -> str:
    """Dynamo quotes a function as Python prints it, such as `<built-in method cov of type object at 0x1>`."""
    return re.sub(r"^<(?:built-in )?(?:method|function) (\w+)\b.*>$", r"\1", operator)


def short(operator: str) -> str:
    """Without the overload, which only torch's own code needs."""
    return re.sub(r"^((?:aten|prims)\.\w+)\.\w+$", r"\1", named(operator))


def symptom(failure: Failure) -> str:
    return "a write past the end of a buffer" if failure.exception == "heap corruption" else failure.exception


def culprit(location: Location) -> str | None:
    names = list(dict.fromkeys(map(short, location.operators)))
    if location.operator or not names:
        return location.operator and short(location.operator)
    if len(names) > _NAMED:
        return f"{', '.join(names[: _NAMED - 1])} and {len(names) - _NAMED + 1} more operators together"
    if len(location.operators) == 1:  # it was not seen to fail by itself
        return f"the kernel of {names[0]}" if location.kernel else names[0]
    return f"{', '.join(names[:-1])} and {names[-1]} together" if names[1:] else f"several {names[0]} together"


def _other_lines(location: Location) -> str:
    others = location.other_lines
    names = [f"line {each.line}" if each.file == location.file else f"{each.file}:{each.line}" for each in others]
    if len(names) > _NAMED:
        return f" (with {len(names)} more lines)"
    return f" (with {', '.join(names)})" if names else ""


def place(location: Location) -> str:
    module = f"module {location.module}" if (location.module or "").isdigit() else location.module
    kind = location.module_class
    parts = [
        f"{module} ({kind})" if module and kind else module or kind,
        location.file and f"{location.file}:{location.line}{_other_lines(location)}",
        location.call and f"call {location.call}",
        None if location.rank is None else f"rank {location.rank}",
    ]
    return ", ".join(each for each in parts if each)


def stage(location: Location) -> str | None:
    if location.in_place:
        return "It is wrong only in place: compiled apart from the rest of its graph, it did not fail."
    if not location.stage:
        return None
    return f"It is wrong before Inductor, in {_STAGES.get(location.stage, location.stage)} (backend {location.stage})."


def lead(failure: Failure, prefix: str = "") -> Iterator[Text]:
    location = failure.location
    if location is None or not (location.operators or location.file):
        return
    blamed = culprit(location)
    yield Text(prefix + (f"{symptom(failure)} from {blamed}" if blamed else symptom(failure)), "answer")
    if (where := place(location)) not in ("", "call 1"):
        yield Text(f"  in {where}")
    if location.kernel and not location.operator:
        yield Text(f"  kernel {location.kernel}", "dim")
    if before := stage(location):
        yield Text(f"  {before}")
