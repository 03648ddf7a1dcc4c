"""Finds the line at which the program itself takes another branch under `is_compiling()`, if that explains a failure.

The experiment is an eager replay in which that line hears that it is being compiled.
"""

import linecache
from collections.abc import Callable

import torch

from compilecheck.frames import Frame
from compilecheck.protocol.faults import Blame
from compilecheck.protocol.outcomes import UserLine
from compilecheck.search.shrink import shrink
from compilecheck.worker.compare import claims
from compilecheck.worker.compare.replay import Call
from compilecheck.worker.compare.surroundings import CannotReplay


def blame(call: Call, does_as_compiled: Callable[[], bool], what: str) -> Blame | None:
    """`does_as_compiled` replays the call, and says whether eager mode now does `what` the compiled call did."""
    askers: dict[Frame, None] = {}

    def replayed(claim: claims.Claim, test: Callable[[], object]) -> bool:
        before, call.claim = call.claim, claim
        try:
            # Some operators compile even in eager mode.
            with torch.compiler.set_stance("force_eager"):
                return bool(test())
        except (Exception, CannotReplay):
            return False
        finally:
            call.claim = before

    def noting(asker: Frame) -> bool:
        if not claims.in_torch(asker):
            askers[asker] = None
        return True

    def explains(lines: list[Frame]) -> bool:
        return replayed(lambda asker: claims.in_torch(asker) or asker in lines, does_as_compiled)

    def first_that_explains(choices: list[list[Frame]]) -> int | None:
        return next((at for at, lines in enumerate(choices) if explains(lines)), None)

    replayed(noting, lambda: call.replay(call.function, None))
    # Code that Dynamo leaves uncompiled hears the truth, so one line may explain what all together do not.
    choices = [list(askers), *([each] for each in askers if len(askers) > 1)]
    if not askers or (found := first_that_explains(choices)) is None:
        return None
    if not (needed := shrink(choices[found], first_that_explains)):
        return None  # the branch is torch's own
    first, *others = needed
    line = UserLine(*first[:3], linecache.getline(first.path, first.line).strip())
    also = "".join(f" So does line {each.line} of {each.path.rpartition('/')[2]}." for each in others)
    advice = "Make both branches do the same" + ("" if first.is_users else ", or tell the library's authors")
    return Blame(
        "program",
        f"`{line.source}` takes another branch when it is compiled.{also} With that branch, eager mode {what} too. "
        f"{advice}.",
        line,
    )


def error_of(call: Call) -> Exception | None:
    try:
        call.replay(call.function, None)
    except Exception as error:
        return error
    return None


def raises_as(call: Call, compiled: Exception) -> bool:
    """Dynamo wraps the program's error in one of its own, which quotes the words."""
    words = str(error_of(call) or "").strip().partition("\n")[0]
    return bool(words) and words in str(compiled)
