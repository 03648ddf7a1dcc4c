"""The operators and sample inputs of torch's own tests, from the `op_db` of the torch under test."""

import contextlib
import functools
import importlib.util
import itertools
import re
import sys
import types
import unittest
import warnings
from typing import Any
from unittest import mock

import torch

from compilecheck.authoring import Case
from compilecheck.errors import suggest
from compilecheck.search.spread import DTYPES, FLOATS, Subject
from compilecheck.worker.samples.variations import rank_of

# What these return is undefined, or sparse, which Dynamo does not trace, or comes from a compiler of their own.
_LEFT_OUT = re.compile(r"(new_)?empty.*|resize_.*|(to_)?sparse.*|jiterator_.*")
# These trust their caller, and run past the end of a buffer if the shapes do not fit together.
_UNCHECKED = re.compile(r"_[a-z].*|native_.*|.*_backward|max_unpool.*|as_strided.*")
# Their result is undefined unless a sequence is sorted, which new values would undo.
_ORDERED = ("searchsorted", "bucketize")
_COMPILER_TESTS = re.compile(r"Inductor|EagerFusion|Decomp|FakeTensor|ProxyTensor|Meta")


@functools.cache
def load() -> dict[str, Any]:
    """Takes seconds, so a warm parent does it once for all trials where it can."""
    with contextlib.ExitStack() as during:
        during.enter_context(warnings.catch_warnings())
        during.enter_context(torch.device("cpu"))
        # The import would ask for a GPU, which a profile only pretends to have, and lock torch.backends' settings.
        during.enter_context(_without_a_gpu())
        during.enter_context(mock.patch.object(torch.backends, "disable_global_flags", lambda: None))
        if "expecttest" not in sys.modules and not importlib.util.find_spec("expecttest"):
            # Only torch's test classes need it, as their base, and we run none of them.
            sys.modules["expecttest"] = types.ModuleType("expecttest")
            vars(sys.modules["expecttest"]).update(TestCase=unittest.TestCase)
            during.callback(sys.modules.pop, "expecttest")
        from torch.testing._internal import common_methods_invocations as tests
    # Random operators reseed inside the call, which Dynamo cannot trace. Our comparison sees to the seeds itself.
    tests.wrapper_set_seed = _call
    return {_name_of(op): op for op in tests.op_db if not _LEFT_OUT.fullmatch(op.name)}


def _without_a_gpu() -> Any:
    return mock.patch.object(torch.cuda, "is_available", lambda: False)


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _name_of(op: Any) -> str:
    name = re.sub(r"^(nn\.functional|torch\.ops\.aten|torch)\.", "", op.name)
    # nn.functional.unfold is not Tensor.unfold.
    name = op.name if name == "unfold" else name
    return f"{name}.{op.variant_test_name}" if op.variant_test_name else name


def matching(name: str) -> list[str]:
    """An operator with all its variants, such as `div`, or a whole family, such as `linalg`."""
    found = [
        key
        for key, op in load().items()
        if any(f"{each}.".startswith(f"{name.removeprefix('torch.')}.") for each in (key, op.full_name))
    ]
    if not found:
        close = suggest(name, load())
        hint = close if close.startswith("Did") else "Use a name such as cumprod, avg_pool1d or linalg.solve."
        raise LookupError(f"The tests of torch {torch.__version__} have no operator '{name}'. {hint}")
    return found


def _samples(op: Any, dtype: torch.dtype, device: str) -> Any:
    """Not through `sample_inputs`, which gives every seed the same values."""
    return op.sample_inputs_func(op, device, dtype, op.supports_autograd and dtype.is_floating_point)


def case(name: str, dtype: str, sample: int, device: str) -> Case:
    name = name if name in load() else matching(name)[0]
    op, kind = load()[name], getattr(torch, dtype)
    seen = list(itertools.islice(_samples(op, kind, device), sample + 1))
    if not seen:
        raise LookupError(f"torch has no {dtype} sample of {name}")
    chosen, function = seen[sample % len(seen)], op.op  # some dtypes have fewer samples than others

    def call(input: Any, args: Any, kwargs: Any) -> Any:
        return function(input, *args, **kwargs)

    return Case(call, chosen.input, chosen.args, chosen.kwargs, backward=op.supports_autograd)


def subject(name: str, device_type: str) -> Subject:
    op = load()[name]
    dtypes = [each for each in DTYPES if getattr(torch, each) in op.supported_dtypes(device_type)]
    if re.match("_?upsample|interpolate", name):  # on integers, eager approximates, and compiled is the more exact
        dtypes = [each for each in dtypes if each in FLOATS]
    ranks: list[int | None] = []
    with contextlib.suppress(Exception), _without_a_gpu():  # a few have samples only on a GPU
        for sample in _samples(op, getattr(torch, dtypes[0]), "cpu"):
            ranks.append(rank_of((sample.input, sample.args, sample.kwargs)))
    any_values = name not in _ORDERED
    resizable = any_values and not _UNCHECKED.fullmatch(name)
    return Subject({"op": name}, ranks or [None], op.supports_autograd, dtypes, resizable, any_values)


def excused(name: str, dtype: str, device_type: str) -> str | None:
    """The test of torch's compiler that is skipped for this operator, or expected to fail."""
    for mark in load()[name].decorators:
        suite, test = getattr(mark, "cls_name", None), getattr(mark, "test_name", None)
        if suite and _COMPILER_TESTS.search(suite) and any(map(_gives_up, mark.decorators)):
            with contextlib.suppress(KeyError):  # its condition asks for a parameter of that test
                if mark.is_active(suite, test, device_type, getattr(torch, dtype), {}):
                    return f"{suite}.{test}" if test else suite
    return None


def _gives_up(decorator: Any) -> bool:
    """Other decorators only loosen a tolerance."""
    return decorator is unittest.expectedFailure or getattr(decorator, "__qualname__", "").startswith("skip.")
