"""What the card cannot do is our limit, and never passes for the program's fault or the compiler's."""

from typing import NoReturn

from compilecheck.protocol.outcomes import Unfaithful
from compilecheck.worker import channel


def lacks(what: str) -> NoReturn:
    """Ends the trial, because a program might catch an error and quietly do without."""
    reason = f"the simulated GPU lacks {what}"
    if channel.current_phase() == "compare":  # a trial run in float64, say, which is free to fail
        raise NotImplementedError(reason)
    channel.finish(Unfaithful(reason))
