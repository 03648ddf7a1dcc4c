"""Says which graphs a second start did not find in the first one's caches, and why."""

from compilecheck.protocol.attempt import Attempt
from compilecheck.protocol.caches import LookedUp
from compilecheck.report.performance import CacheMiss

_MOST_PARTS = 3
_PARTS = {"gm": "the graph", "example_inputs": "input", "inductor_config": "the setting"}


def between(first: Attempt, second: Attempt) -> list[CacheMiss]:
    misses: dict[str, CacheMiss] = {}
    for later in second.all(LookedUp):
        if later.state == "hit":
            continue
        earlier = [each for each in first.all(LookedUp) if (each.graph, each.cache) == (later.graph, later.cache)]
        miss = CacheMiss(function=later.function, graph=later.graph, cache=later.cache, reason=_why(later, earlier))
        # Inductor is asked only after AOTAutograd has missed, and its miss is the one that costs the time.
        if later.graph not in misses or misses[later.graph].cache != later.cache:
            misses[later.graph] = miss
    return list(misses.values())


def _why(later: LookedUp, earlier: list[LookedUp]) -> str:
    if later.state == "disabled":
        return "the cache is turned off"
    if later.state == "bypass":
        said = (later.reason or "").strip().partition("\n")[0]
        return f"torch does not cache it: {said or 'it gives no reason'}"
    if not earlier:
        return "the first start did not compile it"
    if any(each.key == later.key for each in earlier):
        return "the first start saved nothing that fits, as when a graph's backward pass never runs"
    changed = min((_changed_parts(each, later) for each in earlier), key=len)
    named = ", ".join(map(_named, changed[:_MOST_PARTS]))
    if len(changed) > _MOST_PARTS:
        named += " and more"
    return f"its key differs from start to start{f', in {named}' if named else ''}"


def _changed_parts(earlier: LookedUp, later: LookedUp) -> list[str]:
    return [name for name in {**earlier.parts, **later.parts} if earlier.parts.get(name) != later.parts.get(name)]


def _named(part: str) -> str:
    kind, _, inner = part.removesuffix("]").partition("[")
    return f"{_PARTS[kind]} {inner}".strip() if kind in _PARTS else part
