"""The one reader of the stacks that Python prints."""

from compilecheck.frames import Frame, frames_in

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
