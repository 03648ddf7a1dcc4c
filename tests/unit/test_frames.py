"""The one reader of the stacks that Python prints."""

from compilecheck.frames import Frame, frames_in
from compilecheck.verdicts.catalogue import Catalogue
from compilecheck.verdicts.failure import failure_of
from compilecheck.verdicts.signature import Signature

STACK = """
  File "/a b/model.py", line 3, in forward
    return self.norm(x)
           ^^^^^^^^^^^^
  File "<string>", line 1, in <module>
  File "/lib/dump.py", line 9 in run
"""


def test_a_frame_has_its_own_source_or_none():
    assert frames_in(STACK) == [
        Frame("/a b/model.py", 3, "forward", "return self.norm(x)"),
        Frame("<string>", 1, "<module>"),
        Frame("/lib/dump.py", 9, "run"),
    ]


def test_a_report_keeps_the_ends_of_each_deep_stack_and_none_of_our_frames():
    frames = [Frame("/site/compilecheck/worker/trial.py", 1, "run", "go()")]
    frames += [Frame("/model.py", line, "forward", "x" * 200) for line in range(1, 101)]
    stack = "Traceback (most recent call last):\n" + "".join(f"{frame.as_text()}\n" for frame in frames)
    text = f"{stack}KeyError: first\n\n{stack}ValueError: second\n"
    kept = failure_of(Signature("a", "exception", "ValueError", "second", "runtime"), text, Catalogue()).traceback
    assert [frame.line for frame in frames_in(kept)] == [*range(1, 16), *range(86, 101)] * 2
    assert kept.count("[frames left out]") == 2 and kept.endswith("ValueError: second\n")
