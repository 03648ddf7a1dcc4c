"""A command has no source to shrink, so its culprit and its reproducer come from the process itself."""

import sys

import pytest
from support import CASES, pinned


@pinned
@pytest.mark.long
def test_a_command_is_located_and_reduced(cli):
    script = CASES / "cpu" / "lerp_bool_endpoints_decomp_error.py"
    report = cli("reduce", "--json", "-", "--", sys.executable, script).report
    place, reduction = report["failures"][0]["location"], report["reduction"]
    assert (place["operator"], place["line"]) == ("torch.lerp", 5)
    assert reduction["verified"] and reduction["operators"] == 1
