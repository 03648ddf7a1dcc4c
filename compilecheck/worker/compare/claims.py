"""Makes `is_compiling()` true in an eager run, for the lines that are meant to hear it."""

import contextlib
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compilecheck.frames import Frame
from compilecheck.worker.patches import Patches

Claim = Callable[[Frame], bool]  # the answer, for the line that asks
# Libraries ask through functions of their own, such as `is_torchdynamo_compiling` and `is_tracing`.
_WRAPPER = re.compile(r"_*(\w+_)?(is|in)_\w*(compil|tracing|traced|dynamo)\w*")
_DECORATORS = ("/typing_extensions.py", "/warnings.py")  # which mark such a function as deprecated


def everywhere(asker: Frame) -> bool:
    return True


def nowhere(asker: Frame) -> bool:
    return False


def in_torch(asker: Frame) -> bool:
    return bool(asker.module) or asker.is_ours


def _asker() -> Frame:
    for frame, line in traceback.walk_stack(sys._getframe(3)):  # the one that called torch's function
        asker = Frame(frame.f_code.co_filename, line, frame.f_code.co_name)
        if not (_WRAPPER.fullmatch(asker.function) or asker.path.endswith(_DECORATORS)):
            break
    return asker


@contextlib.contextmanager
def claiming(claim: Claim, mode: Any = None) -> Iterator[None]:
    def answer() -> bool:
        return claim(_asker())

    with Patches() as patches, mode or contextlib.nullcontext():
        # The code is replaced, since programs import these by name, and torch keeps their state where it likes.
        for question in (torch.compiler.is_compiling, torch.compiler.is_dynamo_compiling):
            patches.set(question, "__defaults__", (answer,))
            patches.set(question, "__code__", (lambda answer: answer()).__code__)
        yield
