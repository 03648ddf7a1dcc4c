"""A size search goes on while a compile error is rerun, and still rests on whole verdicts."""

import re
import threading
from collections import Counter
from pathlib import Path

import pytest
from made_up import PASSES, crashes


@pytest.mark.parametrize("repeats", [True, False])
def test_the_search_neither_waits_for_a_rerun_nor_trusts_an_error_that_does_not_repeat(cli, workers, repeats):
    Path("s.py").write_text("n = 20\n")
    attempts, went_on = Counter(), threading.Event()

    def events_of(job):
        n = int(re.search(r"\d+", job.program.source.text)[0])
        attempts[n] += 1
        if n not in (1, 20):  # the first two sizes
            went_on.set()
        if n == 20 and attempts[n] > 1:
            assert went_on.wait(60)
        return crashes() if (n >= 20 if repeats else n == 20 and attempts[n] == 1) else PASSES

    workers(events_of)
    report = cli("bisect", "s.py", "--dim", "n=1:64", "--no-cause", "--jobs", "2", "--json", "-").report
    assert report["searches"][0]["seen"]["20"] == (report["failures"][0]["id"] if repeats else "flaky")
    assert [(each["passing"], each["failing"]) for each in report["boundaries"]] == [(19, 20)] * repeats
    assert len(report["rules"]) == repeats
