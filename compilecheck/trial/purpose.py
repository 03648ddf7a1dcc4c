"""What a trial is for. How it is run, confirmed and recorded follows from that."""

import enum


class Purpose(enum.Enum):
    CHECK = "the user's own run, which starts from their compiler caches"
    BUILD = "the user's own run under one of several torch builds, which starts with empty caches"
    POINT = "a point that the user asked about"
    SEARCH = "a point that a search chose"
    VARIATION = "the failing point with something changed, such as a backend or a workaround"
    PROOF = "the program with a cure, whose events say what the cure costs"
    FRESH = "a second look at an answer, in an interpreter that has compiled nothing"
    STEP = "a step that only its search sees"
    PROBE = "a step whose events matter more than its verdict"

    @property
    def is_listed(self) -> bool:
        """Whether the report and the trial log have it. Only then is a failure run again, to confirm it."""
        return self not in (Purpose.STEP, Purpose.PROBE)

    @property
    def keeps_attempt(self) -> bool:
        """Whether its events stay in memory, for the one who asked."""
        return self in (Purpose.PROBE, Purpose.PROOF, Purpose.BUILD)

    @property
    def confirms_known(self) -> bool:
        """Whether a failure is run again although this run has confirmed its signature at another point."""
        return self in (Purpose.CHECK, Purpose.BUILD, Purpose.POINT)
