"""What one trial says about the failure that a search follows."""

import enum


class Answer(enum.Enum):
    """Every search reads these three, and `verdicts.answers` alone decides which one a trial gave.

    Only `PASS` is evidence that the failure is absent. A trial that met another failure, or that ran too little
    to show this one, is `UNKNOWN`, and a search must never draw an edge or a cure from it.
    """

    SAME = "same failure"
    PASS = "pass"
    UNKNOWN = "can't tell"
