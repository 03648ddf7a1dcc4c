"""What one entry of a suite can set, and two entries that name the same point."""

from pathlib import Path

ENDLESS = """
import torch
step = torch.compile(lambda x: (torch._dynamo.graph_break(), x.sin())[1], backend="eager")
for _ in range(100):
    step(torch.ones(1))
raise SystemExit("it was not stopped")
"""
SUITE = """
[[targets]]
target = "train.py"
calls = 3
max_graph_breaks = 0

[[targets]]
target = "train.py"
calls = 3
"""


def test_calls_ends_a_long_program_and_a_later_pass_hides_no_failure(cli):
    Path("train.py").write_text(ENDLESS)
    Path("compilecheck.toml").write_text(SUITE)
    run = cli("nightly", "--json", "-", "--budget", "0.1")
    assert [trial["status"] for trial in run.report["trials"]][:2] == ["fail", "pass"]
    assert run.code == 1 and [change["change"] for change in run.report["changes"]] == ["new"]
