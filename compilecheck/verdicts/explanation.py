"""Says what is known of the call that went wrong."""

import re
from dataclasses import replace

from compilecheck.protocol import calls, outcomes
from compilecheck.protocol.attempt import Attempt
from compilecheck.report.model import Explanation
from compilecheck.verdicts.signature import Signature

_UNSUPPORTED = re.compile(r"(?i)\bunsupported\b|\bnot (\w+ )?support|donated buffer")
_ABOUT_LAYOUT = re.compile(r"(?i)\bview\b|stride|contiguous")
_GRAPH = {
    "new": "It compiled a new graph.",
    "cached": "It took its graph from the compiler's cache on disk.",
    "reused": "It reused a graph that was compiled for an earlier call.",
    "packaged": "It ran an AOTInductor package.",
    "none": "",
}
_LEVEL = {
    "kernels": "Inductor's kernels differ from the graph that they were made from.",
    "graph": "The compiled graph differs from the one that Dynamo captured.",
    "call": "",
    None: "",
}
_BY_SIZE = ("values", "dtype", "shape", "structure", "strides")  # the other differences are the same at every size


def explain(found: Signature, attempt: Attempt) -> Explanation | None:
    wrong, outcome = attempt.decisive.last(calls.WrongCall), attempt.outcome
    sentences = [*_about(wrong), _LEVEL[wrong.level]] if wrong else []
    sized = not (wrong and (wrong.graph == "cached" or (wrong.graph == "reused" and wrong.sizes_were_right)))
    if isinstance(outcome, outcomes.Mismatch):
        sized &= outcome.discrepancy.nature in _BY_SIZE
    elif isinstance(outcome, calls.OtherError):
        sized = False
    elif found.stage in ("dynamo", "runtime") and _UNSUPPORTED.search(f"{found.exception} {found.message}"):
        sentences.append("The program uses a feature that torch.compile says is unsupported.")
        sized = False
    text = " ".join(filter(None, sentences))
    return Explanation(text=text, call=wrong.number if wrong else None, size_may_matter=sized) if text else None


def _about(wrong: calls.WrongCall) -> list[str]:
    right, number = wrong.right_before, wrong.number
    if wrong.direction == "backward":
        earlier = f"{right:,} earlier {'one was' if right == 1 else 'ones were'} compared, and right."
        graph = _GRAPH[wrong.graph].replace("It", "The call", 1)
        return [f"The backward pass through compiled call {number:,} went wrong.", earlier if right else "", graph]
    if right < number - 1:
        earlier = f"Of the calls before it, {right:,} {'was' if right == 1 else 'were'} compared, and right."
    else:
        earlier = "The call before it was right." if right == 1 else f"The {right:,} calls before it were right."
    same = "The same function was right at these very sizes before." if wrong.sizes_were_right else ""
    return [f"Compiled call {number:,} went wrong.", earlier if right else "", _GRAPH[wrong.graph], same]


def tripped_over(found: Signature, attempt: Attempt) -> calls.LaidOut | None:
    """For an error in the program's own code: the compiled result whose strides may have caused it."""
    return attempt.decisive.last(calls.LaidOut) if _ABOUT_LAYOUT.search(found.message) else None


def blame_layout(found: Signature, attempt: Attempt) -> Signature:
    if not (laid_out := tripped_over(found, attempt)):
        return found
    return replace(found, message=f"{laid_out.function} gave {laid_out.detail}. Later: {found.message}")
