"""How Python prints a stack, and the one definition of whose code a file is. Standard library only."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

# A crash's dump has no comma before "in".
FRAME_LINE = re.compile(r'File "(?P<path>[^"]+)", line (?P<line>\d{1,9}),? in (?P<function>\S+)')
# The same line of a printed traceback, with the lines of source under it.
PRINTED_FRAME = re.compile(rf"^  {FRAME_LINE.pattern}.*\n(?:    .*\n)*", re.MULTILINE)
# How Python's dump and a shell name the signals of a crash. Newer Pythons write "Floating-point".
CRASH = r"(?P<crash>Segmentation fault|Aborted|Floating.point exception|Bus error|Illegal instruction)"
FATAL_LINE = re.compile(f"Fatal Python error: {CRASH}")
_SIGNALS = {"Seg": "SIGSEGV", "Abo": "SIGABRT", "Flo": "SIGFPE", "Bus": "SIGBUS", "Ill": "SIGILL"}
_PACKAGE = re.compile(r".*(?:^|/)((?:torch|triton)/.*\.py)$")
_GENERATED = re.compile(r"(^|/)c[a-z0-9]{45,}(\.\w+)*\.py$|^<")
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python\d|/Lib/|/compilecheck/(worker/|protocol/|authoring)")
_COMPILER = re.compile(
    r"torch/(_inductor|_dynamo|_functorch|_decomp|_refs|_prims|_subclasses|_higher_order_ops|_meta_reg|fx/)|triton/"
)


@functools.lru_cache(4096)
def _inside_torch(path: str) -> str:
    path = path.replace("\\", "/")
    if "-packages/" in path:
        inside = path.rpartition("-packages/")[2]
        return inside if inside.startswith(("torch/", "triton/")) else ""
    found = _PACKAGE.match(path)
    # A user's own folder may be called torch or triton as well.
    ours = found and re.match(
        r"torch/(_|(nn|fx|autograd|utils|testing|optim)/)|triton/(compiler|runtime|language)/", found[1]
    )
    return found[1] if found and ours else ""


@functools.lru_cache(4096)
def is_library(path: str) -> bool:
    """Whether the file belongs to Python, to torch, to an installed package or to us. All else is the user's."""
    return bool(_inside_torch(path) or _LIBRARY.search(path.replace("\\", "/")))


class Frame(NamedTuple):
    path: str
    line: int
    function: str
    source: str = ""

    def as_text(self) -> str:
        return f'  File "{self.path}", line {self.line}, in {self.function}\n    {self.source}'.rstrip()

    @property
    def module(self) -> str:
        """The path inside torch or triton, the same on every machine; else empty."""
        return _inside_torch(self.path)

    @property
    def is_compiler(self) -> bool:
        return bool(_COMPILER.match(self.module))

    @property
    def is_ours(self) -> bool:
        return "/compilecheck/worker/" in self.path

    @property
    def is_generated(self) -> bool:
        return bool(_GENERATED.search(self.path.replace("\\", "/"))) and not self.is_notebook

    @property
    def is_notebook(self) -> bool:
        return self.path.startswith(("<ipython", "<cell", "<stdin"))

    @property
    def is_users(self) -> bool:
        return not (is_library(self.path) or self.is_generated)


def frames_in(stack: str) -> list[Frame]:
    """The frames of a stack as Python prints it, each with its line of source if that follows."""
    found = []
    for line, following in itertools.pairwise([*stack.splitlines(), ""]):
        if place := FRAME_LINE.search(line):
            source = "" if FRAME_LINE.search(following) else following.strip()
            found.append(Frame(place["path"], int(place["line"]), place["function"], source))
    return found


def signal_of(crash: re.Match[str]) -> str:
    """The signal's name, for a match of a pattern with `CRASH` in it."""
    return _SIGNALS[crash["crash"][:3]]


def user_frame(frames: Sequence[Frame]) -> Frame | None:
    """The innermost frame of the user's own."""
    return next((frame for frame in reversed(frames) if frame.is_users), None)
